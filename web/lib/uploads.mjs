// Each loader's current upload. It is kept apart from the node, which ComfyUI makes anew on every
// undo and every change of tab.
import { app } from "../../../scripts/app.js";
import { upload } from "./upload.mjs";

const all = new Map();

class Uploads {
  #current = null; // { controller, promise, share }
  #outcome = null; // of an upload that ended while its node was not on show
  #listener = null;
  #node = null;

  get isRunning() {
    return this.#current !== null;
  }

  /** `files` may be a promise. An earlier upload is cancelled, so the latest choice always wins. */
  start(kind, files) {
    this.cancel();
    const current = (this.#current = { controller: new AbortController(), share: 0 });
    const report = (share) => {
      current.share = share;
      if (this.#current === current) this.#listener.onProgress(share);
    };
    report(0);
    current.promise = Promise.resolve(files)
      .then((found) => upload(kind, found, report, current.controller.signal))
      .then(
        (name) => ({ name }),
        (error) => ({ error }),
      )
      .then((outcome) => {
        if (this.#current !== current) return null;
        [this.#current, this.#outcome] = [null, outcome];
        this.#deliver();
        return outcome;
      });
  }

  cancel() {
    this.#current?.controller.abort();
    this.#current = null;
  }

  /** The name that the running upload gets, if there is one. It throws if that upload fails. */
  async finished() {
    let outcome = null;
    while (this.#current) outcome = await this.#current.promise;
    if (outcome?.error) throw new Error(`The run was stopped, because the upload failed. ${outcome.error.message}`);
    return outcome?.name;
  }

  /** `listener` has onProgress, onDone and onFailure. */
  attach(node, listener) {
    [this.#node, this.#listener] = [node, listener];
    if (this.#current) listener.onProgress(this.#current.share);
    this.#deliver();
  }

  #deliver() {
    const graph = this.#node.graph;
    const isOnShow = graph?.rootGraph === app.rootGraph && graph.getNodeById(this.#node.id) === this.#node;
    if (!this.#outcome || !isOnShow) return;
    const { name, error } = this.#outcome;
    this.#outcome = null;
    if (error) this.#listener.onFailure(error.message);
    else this.#listener.onDone(name);
  }
}

export function uploadsOf(node) {
  if (!node.graph) return new Uploads(); // a copy that ComfyUI makes for its own use
  const key = [app.rootGraph.id, node.graph.id, node.id, node.comfyClass].join();
  if (!all.has(key)) all.set(key, new Uploads());
  return all.get(key);
}

// The browser asks before a reload that would lose an upload.
addEventListener("beforeunload", (event) => {
  if ([...all.values()].some((uploads) => uploads.isRunning)) event.preventDefault();
});
