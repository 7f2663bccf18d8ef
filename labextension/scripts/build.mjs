// Builds everything in autograd_magic/static. Needs `jupyter-builder` on the PATH.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { build, transform } from "esbuild";
import { STAMP_FILE, stamp } from "./stamp.mjs";

const STATIC = "../autograd_magic/static";
const BUNDLED_LICENSES = ["preact/LICENSE", "valibot/LICENSE.md", "@dagrejs/dagre/LICENSE"];

const cssAsText = {
  name: "css-as-text",
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(readFileSync(path, "utf8"), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};
const common = {
  bundle: true,
  minify: true,
  target: "es2022",
  legalComments: "none",
  plugins: [cssAsText],
};

await build({
  ...common,
  entryPoints: ["src/hosts/bundle.ts"],
  globalName: "autogradViewer",
  outfile: `${STATIC}/viewer.js`,
});
await build({
  ...common,
  entryPoints: ["src/hosts/loader.ts", "src/hosts/standIn.ts"],
  outdir: STATIC,
});
await build({
  ...common,
  entryPoints: ["src/hosts/lab/index.ts"],
  format: "esm",
  external: ["@jupyterlab/*", "@lumino/*"],
  outfile: "lib/lab.js",
});
execFileSync("jupyter-builder", ["build", "."], { stdio: "inherit" });

const licenses = BUNDLED_LICENSES.map(
  (file) => `${file}\n\n${readFileSync(`node_modules/${file}`, "utf8")}`,
);
writeFileSync(`${STATIC}/third-party-licenses.txt`, licenses.join("\n\n"));
writeFileSync(STAMP_FILE, `${stamp()}\n`);
