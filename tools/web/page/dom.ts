// Builds elements. A string is always a text node, so nothing that a guest chose becomes markup.

export type Child = Node | string | false;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child) => child !== false));
}

const shown = new WeakMap<Element, string>();

/** Builds the children again only if `value` has changed, so that the focus and a selection stay. */
export function fillIfChanged(parent: Element, value: unknown, build: () => Child[]): void {
  const text = JSON.stringify(value);
  if (shown.get(parent) === text) return;
  shown.set(parent, text);
  const focused = [...parent.querySelectorAll("button")].findIndex((each) => each === document.activeElement);
  fill(parent, ...build());
  const buttons = parent.querySelectorAll("button");
  buttons[Math.min(focused, buttons.length - 1)]?.focus();
}

export function note(text: string): HTMLElement {
  return element("p", { className: "note" }, text);
}

/** Shows the characters that would hide or reorder what is around them. */
export function visible(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function code(text: string): HTMLElement {
  return element("code", {}, visible(text));
}

export function table(headings: string[], body: HTMLTableSectionElement): HTMLTableElement {
  const cells = headings.map((heading) => element("th", { scope: "col" }, heading));
  return element("table", {}, element("thead", {}, element("tr", {}, ...cells)), body);
}

export function row(...cells: Child[]): HTMLTableRowElement {
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

export function labelled(text: string, control: HTMLElement): HTMLLabelElement {
  return element("label", {}, element("span", {}, text), control);
}

export function choice(options: [value: string, text: string][]): HTMLSelectElement {
  return element("select", {}, ...options.map(([value, text]) => element("option", { value }, text)));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export const failures = element("div", { className: "failures", role: "alert" });

function showFailure(error: unknown): void {
  fill(failures, element("span", {}, messageOf(error)), button("Dismiss", () => { fill(failures); }));
}

/** It takes no second press while its action runs, and shows why that failed. */
export function button(text: string, action: () => unknown): HTMLButtonElement {
  const made = element("button", { type: "button" }, text);
  made.onclick = async () => {
    if (made.ariaDisabled) return;
    made.ariaDisabled = "true";
    fill(failures);
    try {
      await action();
    } catch (error) {
      showFailure(error);
    }
    made.ariaDisabled = null;
  };
  return made;
}

/** Whether the user agreed. The fields keep their values. */
export function ask(title: string, agreement: string, ...contents: Child[]): Promise<boolean> {
  const dialog = element("dialog", { ariaLabel: title });
  const cancel = button("Cancel", () => { dialog.close(); });
  const agree = element("button", { value: "yes", className: "primary" }, agreement);
  fill(dialog, element("form", { method: "dialog" }, element("h2", {}, title), ...contents, element("div", { className: "bar" }, cancel, agree)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
