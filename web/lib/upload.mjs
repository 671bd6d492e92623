// One upload. Files go through ComfyUI's own route into a hidden folder, where the server checks them.
import { api } from "../../../scripts/api.js";

const STAGING = "mvedit/.uploads";
const LITTER = /(^|\/)(\.|__MACOSX\/)/;
const PICTURE = /\.(jpe?g|png|webp|tiff?|bmp)$/i;
const AT_ONCE = 4;

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

function send(path, file, onProgress, signal) {
  const form = new FormData();
  const cut = path.lastIndexOf("/");
  form.append("subfolder", path.slice(0, cut));
  form.append("image", file, path.slice(cut + 1));
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    signal.addEventListener("abort", abort);
    request.upload.onprogress = (event) => onProgress(Math.min(event.loaded, file.size));
    request.onloadend = () => {
      signal.removeEventListener("abort", abort);
      if (request.status === 200) resolve(JSON.parse(request.responseText).name);
      else reject(new Error(`${file.name} could not be uploaded (${request.statusText || "no answer"}).`));
    };
    request.open("POST", api.apiURL("/upload/image"));
    request.setRequestHeader("Comfy-User", api.user);
    request.send(form);
  });
}

async function requireWithinLimit(files) {
  const limit = (await (await api.fetchApi("/features")).json()).max_upload_size;
  const large = files.find(({ file }) => file.size > limit);
  if (large) {
    throw new Error(
      `${large.path} is over this server's limit of ${Math.round(limit / 2 ** 20)} MB a file. ` +
        "Copy it into ComfyUI's input folder and press the R key, or start ComfyUI with a larger --max-upload-size.",
    );
  }
}

/** Resolves to the names that the files got on the server. */
async function sendAll(files, folder, onProgress, signal) {
  const sent = files.map(() => 0);
  const total = files.reduce((sum, { file }) => sum + file.size, 1);
  const waiting = [...files.entries()];
  const names = [];
  async function sender() {
    for (let next; (next = waiting.shift()); ) {
      const [index, { path, file }] = next;
      const count = (bytes) => {
        sent[index] = bytes;
        onProgress(sent.reduce((a, b) => a + b) / total);
      };
      names[index] = await send(`${folder}/${path}`, file, count, signal).catch((error) => {
        waiting.length = 0;
        throw error;
      });
    }
  }
  // All must have ended before the folder can be discarded.
  const results = await Promise.allSettled(Array.from({ length: AT_ONCE }, sender));
  const failed = results.find((result) => result.status === "rejected");
  if (failed) throw failed.reason;
  return names;
}

/** What the node is to load: the one folder or file that was given, or else all of them. */
function entryOf(files, names) {
  const tops = new Set(files.map(({ path }) => path.split("/")[0]));
  if (tops.size > 1) return "";
  if (files[0].path.includes("/")) return [...tops][0];
  return PICTURE.test(names[0]) ? "" : names[0];
}

/** Resolves to the upload's name on the server. `onProgress` gets the share that is sent. */
export async function upload(kind, all, onProgress, signal) {
  const files = all.filter(({ path }) => !LITTER.test(path));
  if (!files.length) throw new Error("There are no files in what was given.");
  await requireWithinLimit(files);
  const id = randomId();
  const route = `/mvedit/uploads/${id}`;
  try {
    const names = await sendAll(files, `${STAGING}/${id}`, onProgress, signal);
    onProgress(1);
    const sizes = Object.fromEntries(files.map(({ path, file }) => [path, file.size]));
    const body = JSON.stringify({ kind, entry: entryOf(files, names), sizes });
    const response = await api.fetchApi(route, { method: "POST", body, signal });
    if (!response.ok) throw new Error("The server could not check the upload. Its log says why.");
    const { name, error } = await response.json();
    if (error) throw new Error(error);
    return name;
  } catch (error) {
    api.fetchApi(route, { method: "DELETE" }).catch(() => {});
    throw error;
  }
}
