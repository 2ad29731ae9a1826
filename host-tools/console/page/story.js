// The story of a subject, a cell or a call, from a log that the command has just verified.

/** @import { Content, Story, StoryEvent, Topic } from "./api.js" */
import { getStory } from "./api.js";
import { byId, element, fill, inputById, plural, say } from "./dom.js";
import { visible } from "./text.js";

let asked = 0;

export function listenToStoryForm() {
  const form = byId("story-form");
  const choose = () => {
    const ofSubject = inputById("story-kind").value === "subject";
    inputById("story-name").placeholder = ofSubject ? "customer=4711" : "Its name or id";
    inputById("story-call").hidden = inputById("story-call").disabled = ofSubject;
  };
  byId("story-kind").addEventListener("change", choose);
  choose();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    tell();
  });
}

/** @type {() => Topic} */
function topic() {
  const name = inputById("story-name").value.trim();
  if (inputById("story-kind").value === "subject") return { subject: name };
  const call = inputById("story-call").value;
  return { cell: { cell: name, call: call === "" ? null : Number(call) } };
}

async function tell() {
  const turn = ++asked;
  const [note, told] = [byId("story-note"), byId("story-told")];
  note.className = "";
  say(note, "Reading and verifying the log…");
  fill(told);
  const story = await getStory(topic()).catch((/** @type {Error} */ error) => error);
  if (turn !== asked) return;
  if (story instanceof Error) {
    note.className = "alarm";
    return say(note, story.message);
  }
  const count = story.events.length + story.earlier;
  const has = count === 0 ? "no record" : plural(count, "record");
  say(note, `The log verifies up to ${story.until}. It has ${has} about ${story.topic}.`);
  fill(told, caveats(story), element("ol", "story", ...story.events.map(event)));
}

/** @type {(story: Story) => HTMLElement | false} */
function caveats({ caveats, earlier }) {
  const rest = `The first ${plural(earlier, "record")} are left out here. anchorite audit show has all.`;
  const items = [...caveats, ...(earlier > 0 ? [rest] : [])].map((it) => element("li", "", it));
  return items.length > 0 && element("ul", "findings", ...items);
}

/** @type {(event: StoryEvent) => HTMLElement} */
function event({ index, time, text, tone, contents }) {
  return element(
    "li",
    "event",
    element("time", "", time),
    element("div", "", element("p", `told ${tone}`, text), ...contents.map(content)),
    element("span", "index", String(index)),
  );
}

/** @type {(content: Content) => HTMLElement} */
function content({ kind, pieces, bytes, cut }) {
  const caption = cut ? `${kind}: the start of ${plural(bytes, "byte")}` : kind;
  const shown = element("pre", "payload", visible(pieces));
  return element("figure", "", element("figcaption", "", caption), shown);
}
