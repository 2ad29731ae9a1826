// Stands in for the package tr46, so that its tables are built only for a host name that needs them.

type ToAscii = (domain: string, options: { useSTD3ASCIIRules: boolean }) => string | null;

declare function require(name: string): { toASCII: ToAscii };

/** The URL Standard notes that for these names the whole algorithm only changes letters' case. */
export const toASCII: ToAscii = (domain, options) => {
  const isPlain = /^[ -~]*$/.test(domain) && !/(^|\.)xn--/i.test(domain);
  if (isPlain && !options.useSTD3ASCIIRules) return domain.toLowerCase();
  return require("../node_modules/tr46/index.js").toASCII(domain, options);
};
