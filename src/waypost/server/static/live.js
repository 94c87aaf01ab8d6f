// Keeps a page current, until its signal aborts. A tab that is out of sight asks the server nothing.

import { events } from "./api.js";
import { fill } from "./dom.js";

const RETRY_MS = 1000;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function inSight() {
  while (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * Calls `load` now, every `every` ms if that is given, and again after a failure, which `problem` shows.
 * Returns `now` and `soon`, which ask for another. Loads never overlap, and `soon` rests for longer after a
 * slower one, so that watching a large run does not starve its server.
 */
export function refresher(signal, problem, load, every) {
  let [loading, again, timer, rest] = [false, false, null, 0];
  async function now() {
    again = loading;
    if (loading) return;
    clearTimeout(timer);
    [loading, timer] = [true, null];
    await inSight();
    if (signal.aborted) return;
    const began = performance.now();
    let next = every;
    try {
      await load();
      fill(problem);
    } catch (error) {
      if (problem.textContent !== error.message) fill(problem, error.message);
      if (!(error.status < 500)) next = 2 * RETRY_MS;
    }
    [loading, rest] = [false, 100 + 3 * (performance.now() - began)];
    if (again) now();
    else if (next) after(Math.max(next, rest));
  }
  function after(ms) {
    timer ??= setTimeout(() => {
      timer = null;
      if (loading) after(100 + rest);
      else now();
    }, ms);
  }
  now();
  return { now, soon: () => after(rest) };
}

/**
 * Passes each event of a run to `listener` once, reconnecting where it left off. Resolves when the stream
 * has closed on the run's end, with the cursor to follow on from if the run is resumed.
 */
export async function follow(run, after, signal, listener) {
  for (let ended = false; !signal.aborted; await sleep(RETRY_MS)) {
    await inSight();
    // Browsers allow a host only six connections, which idle tabs would soon hold.
    const hidden = new AbortController();
    addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      for await (const event of events(run, after, AbortSignal.any([signal, hidden.signal]))) {
        after = event.id ?? after;
        ended = event.type === "run_ended" || (ended && event.type !== "run_resumed");
        listener(event);
      }
      if (ended) break;
    } catch (error) {
      if (error.status < 500) break;
      listener({ type: "disconnected" });
    } finally {
      hidden.abort();
    }
  }
  return after;
}
