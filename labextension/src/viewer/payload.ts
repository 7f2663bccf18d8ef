import { checked, type Doc } from "./schema";
import { VIEWS, type View } from "./store";
import { unzip } from "./unzip";

const NEWEST_VERSION = 1;

export async function unpack(payload: unknown): Promise<{ doc: Doc; view: View }> {
  const { version, view, gzip } = (payload ?? {}) as Record<string, unknown>;
  if (typeof version === "number" && version > NEWEST_VERSION) {
    throw new Error("a newer autograd_magic made it. Upgrade the package and restart Jupyter");
  }
  if (typeof version !== "number" || typeof gzip !== "string") {
    throw new Error("it holds no trace");
  }
  let content: unknown;
  try {
    content = JSON.parse(await unzip(gzip));
  } catch {
    throw new Error("its data is damaged or cut short");
  }
  return { doc: checked(content), view: VIEWS.find((known) => known === view) ?? "graph" };
}
