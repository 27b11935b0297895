// Signs in, and shows the view that the URL's fragment names.
import "@xterm/xterm/css/xterm.css";
import "./style.css";
import { type Link, Refusal, signIn, signOut } from "./api";
import { button, code, element, failures, fill, messageOf, note } from "./dom";
import { listView } from "./list";
import { sandboxView, type SandboxView } from "./sandbox";

const header = element("header");
const main = element("main", { tabIndex: -1 });
let link: Link | undefined;
let shown: SandboxView | undefined;
let viewLife = new AbortController();

function replaceView(title: string, build: (signal: AbortSignal) => HTMLElement): void {
  viewLife.abort();
  viewLife = new AbortController();
  shown = undefined;
  document.title = title;
  fill(failures);
  fill(main, build(viewLife.signal));
  main.focus();
}

function showSignedOut(error: unknown): void {
  const isRefused = error instanceof Refusal && error.status === 401;
  fill(header, element("strong", {}, "tinyvm"));
  replaceView("tinyvm", () => element("div", { className: "empty" },
    element("h1", {}, "Not signed in"),
    note(isRefused ? "This browser has no link, or its link has expired or was revoked." : messageOf(error)),
    element("p", {}, "Run ", code("tinyvm web"), " on the server's machine, or ask for a new link.")));
}

function showPlace(place: URLSearchParams, own: Link): void {
  const name = own.sandbox ?? place.get("sandbox");
  if (!name) replaceView("tinyvm", listView);
  else if (shown?.name !== name) replaceView(`${name} · tinyvm`, (signal) => (shown = sandboxView(name, own, signal)).view);
  shown?.showTab(place.get("tab"));
}

async function follow(): Promise<void> {
  const place = new URLSearchParams(location.hash.slice(1));
  const key = place.get("key");
  place.delete("key");
  if (key !== null) history.replaceState(null, "", place.size ? `#${place.toString()}` : location.pathname);
  if (key !== null || !link) {
    // A ticket that has been used leaves an earlier sign-in as it is.
    link = await signIn(key).catch(() => signIn(null));
    shown = undefined;
    const isOwner = link.role === "owner";
    fill(header,
      isOwner ? element("a", { href: "#" }, "tinyvm") : element("strong", {}, "tinyvm"),
      isOwner ? button("Sign out", signOut) : element("span", { className: "note" }, `A link to ${link.role}, until ${new Date(link.end_ms).toLocaleString()}`));
  }
  showPlace(place, link);
}

fill(document.body, header, failures, main);
addEventListener("hashchange", () => void follow().catch(showSignedOut));
follow().catch(showSignedOut);
