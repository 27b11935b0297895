// The tab that shows what the guest has changed in the project, file by file.
import { call, pathOf } from "./api";
import { button, type Child, code, element, fill, messageOf, note, visible } from "./dom";
import type { Tab } from "./tab";

const MAX_LINES = 5000;
const OPEN_FILES = 5;
const LINE_KINDS: Partial<Record<string, string>> = { "+": "added", "-": "deleted", "@": "note" };
const ESCAPES: Partial<Record<string, string>> = { a: "\x07", b: "\b", t: "\t", n: "\n", v: "\v", f: "\f", r: "\r" };

interface Difference {
  type: "added" | "modified" | "deleted" | "committed";
  path: string;
  is_shadow: boolean;
  is_unsaved: boolean;
  is_edited_since: boolean;
}

interface Changes {
  differences: Difference[];
  patch: string;
  ignored_count: number;
  is_partial: boolean;
}

/** git writes an unusual path as C would, a byte at a time. */
function unquote(path: string): string {
  if (!path.startsWith('"')) return path;
  const encoder = new TextEncoder();
  const bytes = [...path.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|(.)/gsu)].flatMap(([, octal, escaped, plain]) =>
    octal ? [parseInt(octal, 8)] : [...encoder.encode(escaped ? (ESCAPES[escaped] ?? escaped) : plain)]);
  return new TextDecoder().decode(Uint8Array.from(bytes));
}

/** Each file's lines, by its path. Its header is "diff --git a/PATH b/PATH". */
function splitPatch(patch: string): Map<string, string[]> {
  const files = new Map<string, string[]>();
  // Not by a pattern for a line's start, which would also match after a carriage return.
  for (const part of `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1)) {
    const [names = "", ...lines] = part.split("\n");
    const path = unquote(names.slice(0, (names.length - 1) / 2)).slice("a/".length);
    files.set(path, [...(files.get(path) ?? []), ...lines]);
  }
  return files;
}

function linesView(lines: string[]): Child[] {
  const first = lines.findIndex((line) => line.startsWith("@@"));
  const modes = lines.slice(0, first < 0 ? undefined : first).filter((line) => /^(old|new) (file )?mode /.test(line) && !line.endsWith("file mode 100644"));
  const shown = [...modes, ...(first < 0 ? [] : lines.slice(first))];
  if (!shown.length) return [note("There are no lines to show: it is empty, binary, or not in the patch.")];
  return [
    element("pre", { tabIndex: 0 }, ...shown.slice(0, MAX_LINES).map((line) => element("span", { className: LINE_KINDS[line.charAt(0)] ?? "" }, `${visible(line)}\n`))),
    shown.length > MAX_LINES && note(`${shown.length - MAX_LINES} more lines are left out.`),
  ];
}

function fileView({ type, path, ...flags }: Difference, lines: string[], open: boolean): HTMLElement {
  const remarks = [flags.is_shadow && "only in the sandbox", flags.is_unsaved && "old contents not saved", flags.is_edited_since && "edited on the host since"];
  const title = element("summary", {}, element("span", { className: `mark ${type}` }, type), " ", code(path), " ",
    element("span", { className: "note" }, remarks.filter(Boolean).join(", ")));
  const view = element("details", { open }, title);
  view.ontoggle = () => {
    if (view.open && view.children.length === 1) view.append(element("div", {}, ...linesView(lines)));
  };
  return view;
}

function changesView({ differences, patch, ignored_count, is_partial }: Changes): Child[] {
  const patches = splitPatch(patch);
  const files = differences.filter(({ type }) => type !== "committed");
  const listed = new Set(files.map(({ path }) => path));
  for (const path of patches.keys())
    if (!listed.has(path)) files.push({ type: "modified", path, is_shadow: false, is_unsaved: false, is_edited_since: false });
  return [
    !differences.length && !files.length && note("Nothing has changed."),
    is_partial && element("p", { className: "trouble" }, "There is more than fits here. See it with ", code("tinyvm diff"), "."),
    ...differences.filter(({ type }) => type === "committed").map(({ path }) => element("p", {}, element("span", { className: "mark" }, "commit"), " ", code(path))),
    ...files.map((file, i) => fileView(file, patches.get(file.path) ?? [], i < OPEN_FILES)),
    ignored_count > 0 && note(`Left out: ${ignored_count} that git ignores or that are its own.`),
  ];
}

export const changesTab: Tab = ({ name }) => {
  const files = element("div");

  async function load(): Promise<void> {
    fill(files, note("Comparing…"));
    try {
      fill(files, ...changesView(await call<Changes>("GET", pathOf(name, "changes"))));
    } catch (error) {
      fill(files, note(messageOf(error)));
    }
  }

  void load();
  return [element("div", { className: "bar" }, button("Compare again", load)), files];
};
