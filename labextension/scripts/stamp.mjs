// The build differs from folder to folder, so freshness goes by a hash of what went into it.
// Run alone, this checks the committed stamp.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const STAMP_FILE = "../autograd_magic/static/sources.sha256";

export function stamp() {
  const inside = (folder) =>
    readdirSync(folder, { recursive: true }).map(
      (name) => `${folder}/${name.replaceAll("\\", "/")}`,
    );
  const files = [
    "package.json",
    "package-lock.json",
    "tsconfig.json",
    ...inside("src"),
    ...inside("scripts"),
  ];
  const hash = createHash("sha256");
  for (const file of files.filter((path) => statSync(path).isFile()).sort()) {
    hash.update(`${file}\0${readFileSync(file, "utf8").replaceAll("\r\n", "\n")}\0`);
  }
  return hash.digest("hex");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  if (readFileSync(STAMP_FILE, "utf8").trim() !== stamp()) {
    console.error("autograd_magic/static is older than labextension/. Run `make viewer`.");
    process.exit(1);
  }
}
