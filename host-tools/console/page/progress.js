// How long an effect has waited, how long it has left, and who has approved it so far.

/** @import { Progress } from "./api.js" */
import { date, element, say } from "./dom.js";

/** With less than this share of its time left, an effect is marked as urgent. */
const URGENT_SHARE = 0.2;

/** @type {() => {line: HTMLElement, show: (progress: Progress, now: number) => void}} */
export function progressLine() {
  const age = element("span", "age");
  const left = element("span", "left");
  const rule = element("span", "rule");
  const count = element("span", "quorum");
  /** @type {(progress: Progress, now: number) => void} */
  const show = ({ since, deadline, needed, approved_by: names, rules }, now) => {
    say(age, `Asked ${span(now - since)} ago`);
    say(left, deadline > now ? `${span(deadline - now)} left` : "Out of time");
    age.title = `${date(since)} UTC`;
    left.title = `Refused at ${date(deadline)} UTC, unless it is decided`;
    left.classList.toggle("urgent", deadline - now < (deadline - since) * URGENT_SHARE);
    const who = names.length > 0 ? `: ${names.join(", ")}` : "";
    say(count, needed > 1 && `${names.length} of ${needed} approvals${who}`);
    say(rule, rules.length > 0 && `Rule: ${rules.join("; ")}`);
  };
  return { line: element("p", "progress", age, left, count, rule), show };
}

/** @type {(milliseconds: number) => string} */
function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${seconds} s`;
  if (hours === 0) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}
