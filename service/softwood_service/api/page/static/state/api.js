// Requests to the service. Each one ends, and every failure is an error that can be shown.

import { askForKey, authorization, currentKey } from "./key.js";

const SECONDS = 10;
/** For a whole file, or a change to many examples. */
export const PATIENT = 600;

class Refusal extends Error {
  /** `status` is 0 where no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
    /** Whether the same request may succeed later. */
    this.passing = status === 0 || status >= 500;
    this.needsKey = status === 401 || status === 403;
  }
}

/**
 * The reply's JSON, or with `asFile` its File. The body is `json`, or `csv`, a Blob. It gives up
 * after `seconds`, or when `signal` aborts. A 401 asks for a key, unless `unattended`.
 */
export async function request(method, path, options = {}) {
  for (;;) {
    const key = currentKey();
    try {
      return await send(method, path, key, options);
    } catch (error) {
      if (error.status !== 401) throw error;
      if (key !== currentKey()) continue;
      if (options.unattended || !(await askForKey(key ? "The server refused the key." : "")))
        throw new Refusal("this server needs a key", 401);
    }
  }
}

async function send(method, path, key, { query, json, csv, asFile, signal, seconds = SECONDS }) {
  const body = csv ?? (json && JSON.stringify(json));
  const headers = authorization(key);
  if (body) headers["Content-Type"] = csv ? "text/csv" : "application/json";
  const timeout = AbortSignal.timeout(1000 * seconds);
  const lost = () => {
    const why = timeout.aborted ? `did not answer in ${seconds} seconds` : "cannot be reached";
    throw new Refusal(`the server ${why}`, 0);
  };
  const either = AbortSignal.any(signal ? [signal, timeout] : [timeout]);
  const reply = await fetch(path + search(query), { method, headers, body, signal: either }).catch(
    lost,
  );
  if (reply.ok) return (asFile ? fileOf(reply) : reply.json()).catch(lost);
  // A proxy's error page is no JSON.
  const told = await reply.json().catch(() => null);
  throw new Refusal(told?.error ?? `the server answered with status ${reply.status}`, reply.status);
}

function search(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

async function fileOf(reply) {
  const name = /filename="(.+)"/.exec(reply.headers.get("Content-Disposition"))?.[1];
  return new File([await reply.blob()], name ?? "download");
}
