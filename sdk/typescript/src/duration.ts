/** Numbers with the units `d`, `h`, `m`, `s` and `ms`, such as `"500ms"` or `"1h30m"`. */
export type Duration = string;

const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*/g;

/** A bare number is refused: JavaScript would read it as milliseconds, and the server as seconds. */
export function milliseconds(duration: Duration): number {
  if (typeof duration !== "string" || duration === "" || duration.replace(PART, "") !== "") {
    throw new TypeError(`"${duration}" is no duration: give it a unit, as in "500ms", "30s" or "1h30m"`);
  }
  let total = 0;
  for (const [, amount, unit] of duration.matchAll(PART)) {
    total += Number(amount) * UNITS[unit as keyof typeof UNITS];
  }
  return Math.round(total);
}
