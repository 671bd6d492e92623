// The upload that a loader is waiting for. ComfyUI makes a node anew on every undo and every change
// of tab, so the node holds only the upload's id, in a property that ComfyUI restores with it.
import { app } from "../../../scripts/app.js";
import { randomId, upload } from "./upload.mjs";

const PROPERTY = "Upload in progress";
const uploads = new Map();

function isOnShow(node) {
  return node.graph?.rootGraph === app.rootGraph && node.graph.getNodeById(node.id) === node;
}

/** `listener` has onProgress(share), onDone(name) and onFailure(message). */
export function trackUploads(node, listener) {
  const current = () => uploads.get(node.properties[PROPERTY]);

  /** A node in another tab hears of the outcome when that tab is opened again. */
  function follow(started) {
    const isWanted = () => current() === started && isOnShow(node);
    started.watchers.push(() => isWanted() && listener.onProgress(started.share));
    listener.onProgress(started.share);
    started.outcome.then(({ name, error }) => {
      if (!isWanted()) return;
      uploads.delete(node.properties[PROPERTY]);
      delete node.properties[PROPERTY];
      if (error) listener.onFailure(error.message);
      else listener.onDone(name);
    });
  }

  function cancel() {
    current()?.controller.abort();
    uploads.delete(node.properties[PROPERTY]);
    delete node.properties[PROPERTY];
  }

  /** `files` may be a promise. An earlier upload is cancelled, so the latest choice always wins. */
  function start(kind, files) {
    cancel();
    const started = { controller: new AbortController(), share: 0, watchers: [], isRunning: true };
    function report(share) {
      started.share = share;
      started.watchers.forEach((watcher) => watcher());
    }
    started.outcome = Promise.resolve(files)
      .then((found) => upload(kind, found, report, started.controller.signal))
      .then(
        (name) => ({ name }),
        (error) => ({ error }),
      )
      .finally(() => (started.isRunning = false));
    uploads.set((node.properties[PROPERTY] = randomId()), started);
    follow(started);
  }

  /** The name that the running upload gets, if there is one. It throws if that upload fails. */
  async function finished() {
    for (let awaited; (awaited = current()); ) {
      const { name, error } = await awaited.outcome;
      if (awaited.controller.signal.aborted) continue;
      if (error) throw new Error(`The run was stopped, because the upload failed. ${error.message}`);
      return name;
    }
    return undefined;
  }

  if (current()) follow(current());
  else delete node.properties[PROPERTY];
  return { start, cancel, finished, isWaiting: () => Boolean(current()) };
}

// The browser asks before a reload that would lose an upload.
addEventListener("beforeunload", (event) => {
  if ([...uploads.values()].some(({ isRunning }) => isRunning)) event.preventDefault();
});
