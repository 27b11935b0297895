// What every tab of a sandbox's page is given.
import type { Link } from "./api";
import type { Child } from "./dom";

export interface TabContext {
  name: string;
  role: Link["role"];
  /** For what keeps the tab from being up to date. */
  status: HTMLElement;
  /** Aborted when the tab is left. */
  signal: AbortSignal;
}

export type Tab = (context: TabContext) => Child[];
