import { readFileSync } from "node:fs";
import { unpack } from "../src/viewer/payload";

/** The files that the Python tests use too. The payloads are real outputs. */
export const sample = (name: string) =>
  JSON.parse(readFileSync(`../tests/render/samples/${name}.json`, "utf8"));

export const docOf = async (name: string) => (await unpack(sample(`payload-1-${name}`))).doc;
