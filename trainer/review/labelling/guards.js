// These guards keep the page from saving a label that the user did not mean.

// Nobody sees an image and decides faster than this. An earlier key press was meant for the previous image.
const MIN_VIEWING_MS = 400;
// These record when each image came into view and when it loaded.
const inView = new WeakMap(), loaded = new WeakMap();

const watcher = new IntersectionObserver((entries) => {
  for (const { target, intersectionRatio } of entries) {
    inView.set(target, intersectionRatio >= 0.5 ? performance.now() : Infinity);
  }
}, { threshold: 0.5 });

function watch(image) {
  image.addEventListener("load", () => loaded.set(image, performance.now()));
  watcher.observe(image);
}

// Return why `event` cannot be the user's judgement of these images, or "" if it can be.
function whyNotSeen(images, event) {
  if (images.some((image) => !loaded.has(image))) return "an image has not loaded";
  if (document.hidden || images.some((image) => inView.get(image) === Infinity)) return "an image is off the screen";
  const since = Math.max(phaseBegan, ...images.flatMap((image) => [loaded.get(image), inView.get(image) ?? Infinity]));
  return event.timeStamp - since < MIN_VIEWING_MS ? "that came too soon after the page changed" : "";
}

document.addEventListener("visibilitychange", () => { phaseBegan = performance.now(); });

function cancelEvent(event) {
  event.preventDefault();
  event.stopPropagation();
}

// Count a double click as one click, and a held key as one press, except for typing and moving.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button && event.detail > 1 && !["back", "skip"].includes(button.id)) cancelEvent(event);
  // Unfocus a clicked button, so that Enter does not press it again. A button reached with Tab keeps the focus.
  if (event.detail) button?.blur();
}, true);
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input") && event.key !== "Enter";
  if (event.repeat && !isTyping && !/^(Arrow|Tab|Page)/.test(event.key)) cancelEvent(event);
}, true);

// Show a dialog with a button for each [text, value] of `choices`. Resolve to the picked value, or to undefined.
async function ask(question, choices, ...more) {
  let picked;
  const button = ([text, value]) => element("button", { onclick: (event) => {
    if (value !== undefined && event.timeStamp - phaseBegan < MIN_VIEWING_MS) return;
    picked = value;
    $("dialog").close();
  } }, text);
  const buttons = [...choices, [choices.length ? "Cancel" : "Close"]].map(button);
  await showDialog($("dialog"), element("p", {}, question), ...more, element("div", { className: "row" }, ...buttons));
  return picked;
}
