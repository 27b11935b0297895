// One session as a terminal. tools/serve/web/terminal.c describes the messages.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { pathOf, token } from "./api";
import { element, fill } from "./dom";

const RETRY_MS = 1000;
/** The server says that it is alive every ten seconds. */
const SILENCE_MS = 35000;
const PIECE_BYTES = 65536;
const HELP = "Ctrl+C copies a selection, Ctrl+V pastes, and Ctrl+F6 leaves the terminal.";

type Message =
  | { type: "started"; offset: number; modes: string; is_terminal: boolean }
  | { type: "skipped"; offset: number }
  | { type: "exited"; status: number }
  | { type: "failed"; message: string; may_pass: boolean }
  | { type: "alive" };

export class SessionTerminal {
  private readonly screen = element("div", { className: "screen" });
  private readonly status = element("p", { className: "note", role: "status", tabIndex: -1 }, "Connecting…");
  readonly view = element("div", {}, this.screen, this.status);
  private readonly xterm: Terminal;
  private readonly fit = new FitAddon();
  private readonly observer = new ResizeObserver(() => { this.fit.fit(); });
  private socket: WebSocket | undefined;
  private timer = 0;
  /** How much of the session's output has come. A new connection goes on from there. */
  private offset = 0;
  private isOver = false;

  /**
   * A terminal answers questions in the output, such as where its cursor is. Old questions in a
   * replay must get no answer, nor the same one an answer from every watcher. So it sends nothing
   * until `isInUse`: its user has opened the shell, or has typed.
   */
  constructor(private readonly name: string, readonly session: number, private readonly mayType: boolean, private isInUse: boolean) {
    this.xterm = new Terminal({ disableStdin: !mayType, scrollback: 5000, fontSize: 14, fontFamily: "ui-monospace, monospace", theme: { background: "#14171c" } });
    this.xterm.loadAddon(this.fit);
    this.xterm.attachCustomKeyEventHandler((event) => this.isForSession(event));
    this.xterm.onData((text) => { this.type(new TextEncoder().encode(text)); });
    this.xterm.onBinary((text) => { this.type(Uint8Array.from(text, (each) => each.charCodeAt(0))); });
    this.xterm.onResize(() => { this.tellSize(); });
    for (const kind of ["keydown", "paste", "beforeinput", "mousedown"])
      this.screen.addEventListener(kind, () => { this.takeUp(); }, { capture: true });
  }

  /** Once its view is in the document. */
  open(): void {
    this.xterm.open(this.screen);
    this.observer.observe(this.screen);
    this.fit.fit();
    this.connect();
  }

  focus(): void {
    this.xterm.focus();
  }

  close(): void {
    this.isOver = true;
    this.hangUp();
    this.observer.disconnect();
    this.xterm.dispose();
  }

  private takeUp(): void {
    if (this.isInUse) return;
    this.isInUse = true;
    this.tellSize();
  }

  /** The keys that it refuses are left to the browser. */
  private isForSession(event: KeyboardEvent): boolean {
    const key = event.ctrlKey && !event.altKey ? event.key.toLowerCase() : "";
    if (key === "f6") this.status.focus();
    // So that the next Ctrl+C interrupts.
    if (key === "c" && event.type === "keyup") this.xterm.clearSelection();
    return !(key === "f6" || key === "v" || (key === "c" && this.xterm.hasSelection()) || (!this.mayType && event.key === "Tab"));
  }

  private send(data: string | Uint8Array<ArrayBuffer>): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(data);
  }

  private type(bytes: Uint8Array<ArrayBuffer>): void {
    for (let start = 0; this.isInUse && start < bytes.length; start += PIECE_BYTES) this.send(bytes.subarray(start, start + PIECE_BYTES));
  }

  private tellSize(): void {
    if (this.isInUse) this.send(JSON.stringify({ rows: this.xterm.rows, columns: this.xterm.cols }));
  }

  private hangUp(): void {
    clearTimeout(this.timer);
    if (!this.socket) return;
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
    this.socket = undefined;
  }

  private end(reason: string, mayPass: boolean): void {
    this.hangUp();
    fill(this.status, mayPass ? `${reason}. Trying again…` : `${reason}.`);
    if (mayPass && !this.isOver) this.timer = setTimeout(() => { this.connect(); }, RETRY_MS);
  }

  private awaitSignOfLife(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => { this.end("The server is silent", true); }, SILENCE_MS);
  }

  private connect(): void {
    const path = pathOf(this.name, `terminal?session=${this.session}&offset=${this.offset}`);
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/web/${path}`, ["tinyvm", token()]);
    this.socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onclose = () => { this.end("The connection is lost", true); };
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      this.awaitSignOfLife();
      if (typeof data === "string") this.take(JSON.parse(data) as Message);
      else this.show(new Uint8Array(data), socket);
    };
    this.awaitSignOfLife();
  }

  private show(output: Uint8Array, from: WebSocket): void {
    this.offset += output.length;
    this.xterm.write(output, () => {
      if (from === this.socket) this.send(JSON.stringify({ shown_bytes: output.length }));
    });
  }

  private take(message: Message): void {
    switch (message.type) {
      case "started":
        this.xterm.options.convertEol = !message.is_terminal;
        if (!this.offset) this.xterm.write(message.modes);
        this.offset = message.offset;
        fill(this.status, this.mayType ? HELP : "This link lets you watch, and not type.");
        this.tellSize();
        break;
      case "skipped":
        this.xterm.write(`\r\n\x1b[0;2m[${message.offset - this.offset} bytes left out]\x1b[0m\r\n`);
        this.offset = message.offset;
        break;
      case "exited":
        this.end(`The command has ended with status ${message.status}`, false);
        break;
      case "failed":
        this.end(message.message, message.may_pass);
        break;
      case "alive":
        break;
    }
  }
}
