import { type ComponentChildren, Fragment } from "preact";
import { duration, UNKNOWN } from "../format";
import type { Total } from "../schema";

export type Fact = [string, ComponentChildren] | false | null;

export function Facts({ facts }: { facts: Fact[] }) {
  return (
    <dl>
      {facts.map(
        (fact, at) =>
          fact && (
            <Fragment key={at}>
              <dt>{fact[0]}</dt>
              <dd class={fact[1] === UNKNOWN ? "unknown" : undefined}>{fact[1]}</dd>
            </Fragment>
          ),
      )}
    </dl>
  );
}

export function timeFacts({ host, device }: Total, suffix = ""): Fact[] {
  if (device === null) return [[`Time${suffix}`, duration(host)]];
  return [
    [`Host time${suffix}`, duration(host)],
    [`Device time${suffix}`, duration(device)],
  ];
}
