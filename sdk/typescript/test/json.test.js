import assert from "node:assert/strict";
import { test } from "node:test";
import { milliseconds } from "../dist/duration.js";
import { Decimal, decode, encode } from "../dist/json.js";

test("a number that a double would change is a bigint or a Decimal, and is written as it came", () => {
  const cases = [
    ["9007199254740992", 9007199254740992n],
    ["-123456789012345678901234567890", -123456789012345678901234567890n],
    ...["0.1234567890123456789", "1e400", "-1E-400", "9007199254740993.0"].map((it) => [it, new Decimal(it)]),
  ];
  for (const [text, value] of cases) {
    assert.deepEqual(decode(text), value);
    assert.deepEqual(decode(`{"a":\n${text},"b":[${text}]}`), { a: value, b: [value] });
    assert.equal(encode({ a: [value, "1"] }, "it"), `{"a":[${text},"1"]}`);
    assert.equal(encode(value, "it"), text);
    for (let indent = 0; indent < 40; indent++) assert.deepEqual(decode(" ".repeat(indent) + text), value);
  }
});

test("every other number is a number, and digits in a string stay there", () => {
  const doubles = Array.from({ length: 2000 }, (_, index) => Math.sin(index) * 10 ** ((index % 600) - 300));
  const plain = doubles.filter((number) => !Number.isInteger(number) || Math.abs(number) >= 1e21);
  assert.deepEqual(decode(JSON.stringify(plain)), plain);
  assert.deepEqual(decode("[9007199254740991,1.500000000000000000,1e100,0e999]"), [
    2 ** 53 - 1,
    1.5,
    1e100,
    0,
  ]);
  const text = String.raw`["\\", "\" 12345678901234567890", {"__proto__": 12345678901234567890}]`;
  assert.deepEqual(decode(text), ["\\", '" 12345678901234567890', { ["__proto__"]: 12345678901234567890n }]);
});

test("a long string of escapes does not overflow the search for numbers", () => {
  const value = ['"'.repeat(1 << 20), 2n ** 70n];
  assert.deepEqual(decode(encode(value, "it")), value);
});

test("what JSON would silently change is refused with its place", () => {
  const loop = {};
  loop.next = loop;
  const cases = [
    [{ a: [1, { b: Number.NaN }] }, /a\[1\]\.b is NaN/],
    [{ seen: new Map() }, /seen is of the type Map/],
    [[Promise.resolve()], /\[0\] is of the type Promise: await it/],
    [{ at: new Date("never") }, /at is an invalid Date/],
    [() => {}, /it is a function/],
    [loop, /next.* contains itself/],
  ];
  for (const [value, message] of cases) assert.throws(() => encode(value, "the thing"), { message });
  assert.equal(encode({ at: new Date(0), no: undefined }, "it"), '{"at":"1970-01-01T00:00:00.000Z"}');
  assert.throws(() => new Decimal('1,"admin":true'), /not a number/);
});

test("a duration needs its unit", () => {
  assert.deepEqual(["500ms", "1.5s", "1h30m", "2d"].map(milliseconds), [500, 1500, 5_400_000, 172_800_000]);
  for (const bad of [5000, "5", "", "-1s", "1w"]) assert.throws(() => milliseconds(bad), /give it a unit/);
});
