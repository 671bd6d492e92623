// Uploading what was dropped or chosen, through ComfyUI's own route.
import { api } from "../../../scripts/api.js";

const WHOLE_CAPTURES = /\.(zip|mp4|mov|m4v|mkv|webm|avi|mts)$/i;
const AT_ONCE = 4;

async function filesUnder(entry) {
  if (entry.isFile) {
    return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    found.push(...(await Promise.all(some.map(filesUnder))).flat());
  }
  return found;
}

export function chosenFiles(files) {
  return [...files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

/** It must be called during the drop event, after which the browser forgets the items. */
export async function droppedFiles(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(filesUnder))).flat() : chosenFiles(transfer.files);
}

/** A folder of its own for each set of files, so that no other capture is overwritten. */
function placeFor(files) {
  const text = files.map(({ path, file }) => [path, file.size, file.lastModified]).sort().join();
  let hash = 0n;
  for (const letter of text) hash = BigInt.asUintN(48, hash * 1000003n + BigInt(letter.codePointAt(0)));
  return `mvedit/${hash.toString(16).padStart(12, "0")}`;
}

function send(path, file, onProgress) {
  const form = new FormData();
  const cut = path.lastIndexOf("/");
  form.append("subfolder", path.slice(0, cut));
  form.append("overwrite", "true");
  form.append("image", file, path.slice(cut + 1));
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.upload.onprogress = (event) => onProgress(Math.min(event.loaded, file.size));
    request.onloadend = () =>
      request.status === 200
        ? resolve(JSON.parse(request.responseText).name)
        : reject(new Error(`${file.name} could not be uploaded (${request.statusText || "no answer"}).`));
    request.open("POST", api.apiURL("/upload/image"));
    request.setRequestHeader("Comfy-User", api.user);
    request.send(form);
  });
}

/** Resolves to the capture's name on the server. `onProgress` gets the share that is sent. */
export async function upload(all, onProgress) {
  const files = all.filter(({ path }) => !/(^|\/)(\.|__MACOSX\/)/.test(path));
  if (!files.length) throw new Error("There is nothing to upload. Drop a folder, a zip or a video.");
  const limit = (await (await api.fetchApi("/features")).json()).max_upload_size;
  const large = files.find(({ file }) => file.size > limit);
  if (large) {
    throw new Error(
      `${large.path} is over this server's limit of ${Math.round(limit / 2 ** 20)} MB a file. ` +
        "Drop the unzipped folder, copy it into ComfyUI's input folder, or raise --max-upload-size.",
    );
  }
  const place = placeFor(files);
  const sent = files.map(() => 0);
  const total = files.reduce((sum, { file }) => sum + file.size, 1);
  const waiting = [...files.entries()];
  const names = [];
  const sender = async () => {
    for (let next; (next = waiting.shift()); ) {
      const [index, { path, file }] = next;
      names[index] = await send(`${place}/${path}`, file, (bytes) => {
        sent[index] = bytes;
        onProgress(sent.reduce((a, b) => a + b) / total);
      }).catch((error) => {
        waiting.length = 0;
        throw error;
      });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, sender));
  const tops = new Set(files.map(({ path }) => path.split("/")[0]));
  if (tops.size === 1 && files[0].path.includes("/")) return `${place}/${[...tops][0]}`;
  return files.length === 1 && WHOLE_CAPTURES.test(names[0]) ? `${place}/${names[0]}` : place;
}
