// Without Intl, QuickJS would ignore a locale, a currency or a time zone, and give a wrong text.

for (const { prototype } of [Number, BigInt, Date, Array, Object.getPrototypeOf(Uint8Array)]) {
  const isNumeric = prototype === Number.prototype || prototype === BigInt.prototype;
  for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
    const plain = Reflect.get(prototype, name);
    if (!plain) continue;
    const value = function (this: unknown, locale?: unknown, options?: unknown): string {
      if (locale !== undefined || options !== undefined) {
        throw new RangeError(`${name} can take no locale or options, since there is no Intl`);
      }
      return isNumeric ? inEnglish(prototype.valueOf.call(this)) : plain.call(this);
    };
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

// It would likewise ignore `numeric` and `sensitivity`, and give a wrong order.
const compare = String.prototype.localeCompare;
String.prototype.localeCompare = function (
  this: string,
  other: string,
  _?: unknown,
  options?: unknown,
) {
  if (options === undefined) return compare.call(this, other);
  throw new RangeError("localeCompare can take no options, since there is no Intl");
};

/** As the locale en-US has it: commas between thousands, and at most three decimals. */
function inEnglish(value: number | bigint): string {
  if (Number.isNaN(value)) return "NaN";
  const sign = value < 0 || Object.is(value, -0) ? "-" : "";
  if (value === Infinity || value === -Infinity) return `${sign}∞`;
  // Intl rounds the shortest decimal form, so 1.0005 goes up, where `toFixed` takes it down.
  const [, whole, fraction = "", exponent = 0] =
    /(\d+)(?:\.(\d+))?(?:e(.+))?/.exec(`${value}`) ?? [];
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length + 3;
  const scale = 10n ** BigInt(Math.abs(shift));
  const thousandths = shift >= 0 ? digits * scale : (digits + scale / 2n) / scale;
  const text = `${thousandths}`.padStart(4, "0");
  const grouped = text.slice(0, -3).replace(/\B(?=(\d{3})+$)/g, ",");
  return sign + grouped + `.${text.slice(-3)}`.replace(/\.?0*$/, "");
}
