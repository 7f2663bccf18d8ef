import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Doc, Pass } from "./schema";
import type { State, Store } from "./store";

export interface Viewer {
  doc: Doc;
  pass: Pass;
  state: State;
  store: Store;
  /** The rows that the selection covers. */
  selected: ReadonlySet<number>;
  /** Goes to a line in the host's editor, or else in the Source view. */
  jump(location: number): void;
}

export const ViewerContext = createContext<Viewer>(null as never);
export const useViewer = () => useContext(ViewerContext);
