// This file draws the server's replies on the page. Names are always set as text, never as markup.

const TILE = 150, MOST_TILES = 48, DIGITS = 10;
const images = (count) => `${count.toLocaleString("en")} image${count === 1 ? "" : "s"}`;
const hint = (key) => element("kbd", {}, key);
const bold = (text) => element("b", {}, text);
// `state` holds the classes and counts. `shown` is the view on the screen, with one card for each of its images.
let state = { classes: [] }, shown = { cards: [] };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Return the columns and rows of a grid that fits on the screen without scrolling.
function gridSize() {
  const columns = Math.max(2, Math.min(8, Math.floor($("stage").clientWidth / TILE)));
  const rows = Math.floor($("stage").clientHeight * columns / $("stage").clientWidth + 0.3);
  return { columns, rows: Math.max(1, Math.min(MOST_TILES / columns | 0, rows)) };
}

const selectedCards = () => shown.cards.filter((card) => !card.dropped);

// Build the figure for one card. In a grid, a click drops the image from the selection or puts it back.
function tile(card) {
  card.image = element("img", { alt: card.name, src: `${shown.single ? "large" : "small"}/${card.row}` });
  watch(card.image);
  const drop = (dropped) => {
    cross(card, dropped);
    figure.classList.toggle("dropped", dropped);
    drawChoices();
  };
  const click = (event) => shown.single ? zoom(card, event) : shown.kind === "labelled" ? open(card.row) : isIdle() && drop(!card.dropped);
  const figure = element("figure", { title: card.name, className: card.dropped ? "dropped" : "" }, element("button", { onclick: click }, card.image), element(
    "div", { className: "row" },
    element("button", { className: "zoom", onclick: () => zoom(card) }, "Zoom"),
    element("button", { className: "like", onclick: () => switchView({ kind: "like", row: card.row }) }, "More like this")));
  card.image.onerror = () => {
    card.image.alt = `${card.name} cannot be loaded.`;
    if (!shown.single && shown.cards.includes(card)) drop(true);
  };
  return figure;
}

// Show the image with at least one screen pixel for each of the file's, centred on the place that was clicked.
function zoom(card, click) {
  const { left, top, width, height } = card.image.getBoundingClientRect(), { naturalWidth, naturalHeight } = card.image;
  const fit = Math.min(width / naturalWidth, height / naturalHeight);
  const x = click?.detail ? (click.clientX - left - width / 2) / (fit * naturalWidth) : 0;
  const y = click?.detail ? (click.clientY - top - height / 2) / (fit * naturalHeight) : 0;
  const close = (event) => { if (event.detail < 2) $("zoom").close(); };
  const image = element("img", { alt: `Loading ${card.name}…`, src: `full/${card.row}`, onclick: close });
  image.onerror = () => { image.alt = `${card.name} cannot be loaded.`; };
  image.onload = () => {
    const scale = Math.max(1, Math.min(innerWidth / image.naturalWidth, innerHeight / image.naturalHeight));
    image.width = image.naturalWidth * scale;
    $("zoom").scrollTo((x + 0.5) * image.width - innerWidth / 2, (y + 0.5) * image.height - innerHeight / 2);
  };
  act("", () => showDialog($("zoom"), image, element("button", { onclick: close }, hint("Esc"), "Close"), element("p", {}, card.name)));
}

// Return the pieces of the heading that tells the user what to decide.
function question() {
  const [card] = shown.cards, guess = card?.likely[0];
  const guessed = guess ? [bold(guess.name)] : [];  // With few labels a guess's score is far too sure, so it is not shown.
  if (!card) return [shown.why];
  if (shown.kind === "labelled") return ["Labelled ", bold(shown.label), ". Click an image to change its label."];
  if (!shown.single) return shown.label ? ["Click any that is not ", bold(shown.label), " to leave it out, then save the rest."]
    : ["Click the odd ones to leave them out, then give the rest a class."];
  if (card.doubtful) return ["Labelled ", bold(card.label), ", but it looks like ", ...guessed, "."];
  if (card.label) return ["Its label is ", bold(card.label), "."];
  const check = card.how === "random" ? "A random image. " : "";
  return guess ? [`${check}Is this `, ...guessed, "?"] : [`${check}What is this? Choose a class, or type a new one.`];
}

// Return the label that Enter saves: the image's own label if it has one, and otherwise the best guess.
const offeredLabel = () => shown.single ? shown.cards[0]?.label ?? shown.cards[0]?.likely[0]?.name : shown.label;
const canLabel = () => shown.kind !== "labelled" && selectedCards().length > 0;
// Return whether the screen shows one image, whose label is not in doubt.
const isSettled = () => shown.single && shown.cards[0]?.label && !shown.cards[0].doubtful;
const isLastPage = () => shown.kind === "labelled" && !(shown.left > shown.cards.length);
const classOptions = (picked) => state.classes.map(({ name }) => new Option(name, name, false, name === picked));

// Return what Enter will do, in words, or "" if it will do nothing.
function enterText() {
  const [card] = shown.cards, option = highlighted(), label = option?.name ?? offeredLabel();
  if (!canLabel() || !label) return "";
  if (option?.isNew) return `Make the class “${label}”…`;
  return !shown.single ? `Save ${selectedCards().length} as ${label}` : `${label === card.label ? "Keep" : "Save as"} ${label}`;
}

function drawChoices() {
  const [card] = shown.cards, disabled = !canLabel(), text = enterText(), current = highlighted();
  const button = (option, ...children) => element("button", { disabled, onclick: (event) => choose(option, event) }, ...children);
  $("accept").replaceChildren(...(text ? [hint("Enter"), text] : [disabled ? "Nothing to save" : "Choose a class below"]));
  Object.assign($("accept"), { disabled: !text, title: text });
  $("name").disabled = disabled;
  $("rename").disabled = !state.classes.length;
  const others = shown.single && state.classes.length > DIGITS ? card?.likely.filter(({ name }) => name !== offeredLabel()) : [];
  $("likely").replaceChildren(...(others ?? []).map((guess) => Object.assign(button(guess, guess.name), { title: guess.name })));
  // A fixed height keeps the class buttons below from moving.
  $("likely").style.height = state.classes.length > DIGITS ? "2.25rem" : "";
  $("classes").replaceChildren(...options().map((option) => {
    const { name, key, count, isNew } = option;
    const parts = isNew ? [`Make the class “${name}”…`] : [
      ...(key && !current ? [hint(key)] : []), element("span", {}, name), element("small", { title: `${images(count)} labelled` }, count)];
    return Object.assign(button(option, ...parts), { ariaCurrent: name === current?.name });
  }));
  $("classes").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

function drawStatus({ labelled, total, seen, doubts, problem }) {
  $("status").textContent = $("status").title = [
    labelled === total ? `All ${images(total)} are labelled.` : `${labelled.toLocaleString("en")} of ${images(total)} labelled.`,
    doubts ? `Doubtful labels left: ${doubts}.` : "",
    problem ?? (seen < total ? `Guesses are ready for ${seen.toLocaleString("en")} so far.` : ""),
  ].filter(Boolean).join(" ");
}

function gridCaption() {
  const what = { cluster: "Look-alikes", like: "The most alike first", guessed: "The surest guesses first", labelled: "Your labels" }[shown.kind];
  const later = shown.left - shown.cards.length;
  return `${what}. ${later > 0 ? `${images(later)} will follow. ` : ""}${shown.kind === "labelled" ? "" : "Saving leaves out crossed-out images."}`;
}

// Return the smallest grid, of the screen's shape, that holds the images. A few images are then larger.
function fittedGrid() {
  const { columns, rows } = shown.gridSize, count = Math.max(1, shown.cards.length);
  const across = Math.min(columns, Math.ceil(Math.sqrt(count * columns / rows)));
  return { columns: across, rows: Math.ceil(count / across) };
}

function draw() {
  const [card] = shown.cards, { columns, rows } = shown.single ? { columns: 1, rows: 1 } : fittedGrid();
  watcher.disconnect();
  $("stage").style.gridTemplate = `repeat(${rows}, minmax(0, 1fr)) / repeat(${columns}, minmax(0, 1fr))`;
  $("stage").replaceChildren(...shown.cards.map(tile));
  $("caption").textContent = !card ? "\xa0" : !shown.single ? gridCaption()
    : card.name + (card.how === "random" ? " (picked at random, so that training can measure accuracy fairly)" : "");
  $("question").replaceChildren(...question());
  $("remove").hidden = !(shown.single && card?.removable);
  $("back").disabled = !visited.slice(0, visitedIndex).length;
  $("skip").replaceChildren(hint("→"), shown.kind === "labelled" ? "Next page" : "Skip");
  $("skip").disabled = isLastPage();
  for (const tab of document.querySelectorAll("[data-kind]")) tab.ariaCurrent = tab.dataset.kind === home.kind;
  $("of-field").hidden = !["guessed", "labelled"].includes(shown.kind) || !home.label;
  $("of").replaceChildren(...classOptions(home.label));
  drawChoices();
}
