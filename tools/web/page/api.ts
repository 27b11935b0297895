// Signs in, and asks the server. tools/serve/web/gate.c has the routes.
import { fill, messageOf } from "./dom";

const POLL_MS = 2000;

export interface Link {
  id: string;
  role: "owner" | "type" | "watch" | "preview";
  end_ms: number;
  sandbox?: string;
  port?: number;
  token?: string;
}

export interface Sandbox {
  name: string;
  state: string;
  project: string;
  commands: string[];
  denied: string[];
  keeps_disk: boolean;
  cpu_ms: number;
  memory_bytes: number;
  time_ms: number;
  trouble?: string;
}

export class Refusal extends Error {
  constructor(readonly status: number, message: string) {
    super(message);
  }
}

/** The owner's token serves every tab. A link to one sandbox serves only the tab that opened it. */
export function token(): string {
  return sessionStorage.getItem("token") ?? localStorage.getItem("token") ?? "";
}

export async function call<Answer = undefined>(method: string, path: string, body?: object, key = token()): Promise<Answer> {
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch(`/web/${path}`, { method, headers, body: body ? JSON.stringify(body) : null }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const answer: unknown = response.status === 204 ? undefined : await response.json();
  if (!response.ok) throw new Refusal(response.status, (answer as { message: string }).message);
  return answer as Answer;
}

export function pathOf(name: string, part = ""): string {
  return `sandboxes/${encodeURIComponent(name)}${part && "/"}${part}`;
}

export async function signIn(key: string | null): Promise<Link> {
  const link = await call<Link>("POST", "sign-in", undefined, key ?? token());
  if (link.token) {
    sessionStorage.removeItem("token");
    localStorage.setItem("token", link.token);
  } else if (key) {
    sessionStorage.setItem("token", key);
  }
  return link;
}

export async function signOut(): Promise<void> {
  await call("POST", "sign-out");
  localStorage.removeItem("token");
  location.reload();
}

/**
 * Calls `update` now and every two seconds while the tab is in view, and shows its failures in
 * `status`. The result calls it at once. No two calls overlap.
 */
export function poll(signal: AbortSignal, status: HTMLElement, update: () => Promise<void>): () => Promise<void> {
  let last = Promise.resolve();
  const once = async (): Promise<void> => {
    try {
      await update();
      fill(status);
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) location.reload();
      if (status.textContent !== messageOf(error)) fill(status, messageOf(error));
    }
  };
  const refresh = (): Promise<void> => (last = last.then(once));
  void (async () => {
    while (!signal.aborted) {
      if (!document.hidden) await refresh();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  })();
  return refresh;
}
