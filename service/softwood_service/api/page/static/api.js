// Requests to the service. Every failure becomes an error whose message can be shown.

import { askForKey, currentKey } from "./key.js";

export class Refusal extends Error {
  /** `status` is 0 where no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * The reply's JSON, or with `asFile` its Blob. The body is `json`, or `csv`, a Blob.
 * A 401 asks for a key and tries again, unless the request is `unattended`.
 */
export async function request(method, path, { query = {}, json, csv, asFile, unattended } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values]
      .flat()
      .flatMap((value) => (value === null || value === undefined ? [] : [[name, value]])),
  );
  const address = pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
  const body = csv ?? (json && JSON.stringify(json));
  for (;;) {
    const key = currentKey();
    const headers = body ? { "Content-Type": csv ? "text/csv" : "application/json" } : {};
    // A header holds bytes, and the server compares them with its key's UTF-8.
    if (key)
      headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
    const reply = await fetch(address, { method, headers, body }).catch(() => {
      throw new Refusal("the server cannot be reached; check that it is still running", 0);
    });
    if (reply.ok) return asFile ? reply.blob() : reply.json();
    // A proxy's error page is no JSON.
    const told = await reply.json().catch(() => null);
    if (reply.status !== 401) {
      throw new Refusal(
        told?.error ?? `the server answered with status ${reply.status}`,
        reply.status,
      );
    }
    if (key !== currentKey()) continue;
    if (unattended || !(await askForKey(key ? "That key is not one of this server’s." : ""))) {
      throw new Refusal("this server needs a key", 401);
    }
  }
}
