// This file holds the actions behind the page's keys and buttons.

const RANDOM_AFTER_GRID = 3, POLL_MS = 2000;
const SINGLE_KINDS = ["next", "random", "these"];
// `visited` holds a snapshot of each screen since the user picked a view, for Back. `skipped` holds each view's skipped
// or dropped images, and `crosses` holds the images that were crossed out for each class.
const visited = [], skipped = new Map(), crosses = new Map();
// `home` is the view that the user picked. The page returns to it after each choice.
let home = { kind: "next" }, visitedIndex = 0, randomDue = 0;

// Return the list of images that were skipped or dropped in a view, which that view does not offer again.
function skippedIn({ kind, label, row }) {
  const key = JSON.stringify(SINGLE_KINDS.includes(kind) ? "next" : [kind, kind === "like" ? row : label ?? null]);
  return skipped.get(key) ?? skipped.set(key, []).get(key);
}

// Return the images that were crossed out for a class. The clusters, and the neighbours of an unlabelled image, have no
// class, so they keep crosses of their own.
function crossedFor(label) {
  const key = JSON.stringify(label ?? [home.kind, home.row]);
  return crosses.get(key) ?? crosses.set(key, new Set()).get(key);
}

// Cross a tile out or put it back, and remember that for the next grid that offers its image for the same class.
function cross(card, dropped) {
  card.dropped = dropped;
  if (!card.label) crossedFor(shown.label)[dropped ? "add" : "delete"](card.row);
}

// Fetch a view's images. If that fails, the old images go, since they may have their labels already.
const load = (view) => request("show", view).catch((error) => {
  present({ cards: [], why: "The images could not be loaded. Skip tries again.", gridSize: gridSize() });
  throw Object.assign(error, { isAfterChange: true });
});

// Draw a view. A new screen comes right after the one that it replaces, as in a browser's history, so Back returns to
// that one. The history holds no screen twice, and no empty one.
function present(view, isBack = false) {
  const contents = ({ single, kind, cards }) => `${single || kind} ${cards.map(({ row }) => row)}`;
  shown = view;
  if (!shown.single) for (const card of shown.cards) cross(card, card.dropped || (!card.label && crossedFor(shown.label).has(card.row)));
  if (!isBack) {
    visited.splice(0, Infinity, ...visited.slice(0, visitedIndex + 1).filter((each) => contents(each.shown) !== contents(shown)));
    visitedIndex = shown.cards.length ? visited.push(snapshot()) - 1 : visited.length;
  }
  draw();
}

async function show(view, isBack = false) {
  const size = gridSize(), { cards, label, cluster, left, why } = await load({ ...view, without: skippedIn(view), count: size.columns * size.rows });
  if (view.kind === "random" && !cards.length) return show(home);
  if (view === home) Object.assign(home, { label, cluster });
  present({ cards, label, left, why, kind: view.kind, gridSize: size, single: SINGLE_KINDS.includes(view.kind) }, isBack);
}

// Show the next images: a random one if any is due after a grid, and otherwise more of the home view.
function advance() {
  if (shown.kind === "cluster") home.cluster += 1;
  return show(randomDue-- > 0 ? { kind: "random" } : home);
}

// Run an action that leaves the images on the screen. A name that was typed for them goes too.
const move = (action) => act("", () => {
  setTyped("");
  visited[visitedIndex] &&= snapshot();  // The user may have crossed out tiles since the screen was drawn.
  return action();
});
const revisit = (step) => restore(visited[visitedIndex += step], true);
const open = (row) => move(() => show({ kind: "these", rows: [row] }));
const back = () => move(() => visitedIndex > 0 && revisit(-1));

const switchView = (view) => move(() => {
  [home, randomDue] = [view, 0];
  if (view.kind !== "like") visited.length = 0;  // "More like this" has no tab, so Back leads out of it.
  if (!["guessed", "cluster"].includes(view.kind) || !shown.cards.length) skippedIn(view).length = 0;
  return show(home);
});

const skip = () => move(() => {
  if (isLastPage()) return;
  if (!shown.cards.length) skippedIn(home).length = 0;
  if (!["these", "cluster"].includes(shown.kind) && !isSettled()) {
    skippedIn(shown.single ? shown : home).push(...shown.cards.map(({ row }) => row));
  }
  if (shown.single && visitedIndex < visited.length - 1) return revisit(1);
  return advance();
});

// Give the selected images a class, if the user has had time to see them. The name null removes their label.
async function choose({ name, isNew = false }, event) {
  if (!isIdle() || !canLabel()) return;
  const cards = selectedCards(), why = whyNotSeen(cards.map(({ image }) => image), event);
  if (why) return showError(`Not saved: ${why}.`);
  // The user may choose a class that the grid did not offer, so its earlier crosses can show only now. Each shows once.
  const refused = shown.single || !name ? [] : cards.filter((card) => card.refusedAs !== name && crossedFor(name).has(card.row));
  if (refused.length) {
    for (const card of refused) Object.assign(card, { dropped: true, refusedAs: name });
    draw();
    return showError(`Not saved: you crossed out ${images(refused.length)} of these for ${name} before. Check the crosses, and choose again.`);
  }
  const last = done.at(-1);
  await act("That choice was not saved.", async () => {
    if (isNew && !await ask(`There is no class named “${name}”.`, [[`Make the class “${name}”`, true]])) return;
    const what = shown.single ? cards[0].name.split("/").pop().replace(/^.+(.{32})$/u, "…$1") : images(cards.length);
    const body = { label: name, new: isNew, images: cards.map(({ row, label, how }) => ({ row, was: label, how })) };
    const typed = $("name").value;
    setTyped("");
    saving = {};
    await change("labels", body, name ? `Saved ${what} as ${name}` : `Removed the label of ${what}`).catch((error) => {
      if (isNew && !typedName()) setTyped(typed);
      throw error;
    });
    if (!shown.single) {
      skippedIn(home).push(...shown.cards.filter(({ dropped }) => dropped).map(({ row }) => row));
      if (!shown.label) for (const { row } of shown.cards) crossedFor(null).delete(row);  // They differed only from the saved ones.
      randomDue = RANDOM_AFTER_GRID;
      visited.splice(visitedIndex);  // Only Undo brings a saved grid back.
    }
    await advance();
  });
  const wanted = saving?.undo;
  saving = null;
  if (wanted && done.at(-1) !== last) undo(wanted);
}

// Handle Enter: save the highlighted or the offered class, or move on from an image whose label is not in doubt.
function accept(event) {
  event.preventDefault();
  if (!isIdle()) return setTyped("");  // The name was typed for images that are being replaced.
  if (highlighted()) return choose(highlighted(), event);
  if (isSettled()) return skip();
  if (offeredLabel()) choose({ name: offeredLabel() }, event);
}

$("rename").onclick = () => act("The class was not changed.", async () => {
  const menu = element("select", { ariaLabel: "The class to change" }, ...classOptions(home.label ?? offeredLabel()));
  const field = element("input", { value: menu.value, ariaLabel: "The new name", maxLength: $("name").maxLength, autofocus: true });
  menu.onchange = () => { field.value = menu.value; };
  field.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    cancelEvent(event);
    $("dialog").querySelector("button").click();
  };
  const asked = ask("Pick a class. Type its new name, or the name of the class to merge it into.", [["Rename", true]], menu, field);
  field.select();
  if (!await asked) return;
  const old = menu.value, typed = field.value.normalize().trim(), merge = ![undefined, old].includes(classNamed(typed)?.name);
  const label = merge ? classNamed(typed).name : typed, { count } = state.classes.find(({ name }) => name === old);
  if (label === old || (merge && !await ask(`Merge “${old}”, with its ${images(count)}, into “${label}”?`, [["Merge", true]]))) return;
  await change("rename", { old, label, merge }, merge ? `Merged ${old} into ${label}` : `Renamed ${old} to ${label}`);
  for (const each of [{ home, shown }, ...visited].flatMap((view) => [view.home, view.shown])) if (each.label === old) each.label = label;
  for (const row of crossedFor(old)) crossedFor(label).add(row);
  await restore(snapshot(), true);
});

$("finish").onclick = () => act("", async () => ask(
  "Your labels are saved. Stop kcnn label with Ctrl-C, and run this in the same terminal:", [],
  element("pre", {}, ...(await request("command")).command.split(/(?<!\S)(--[\w-]+)/).map((part, k) => k % 2 ? element("code", {}, part) : part))));
$("remove").onclick = (event) => choose({ name: null }, event);
$("typed").onsubmit = accept;
$("of").onchange = () => {
  const label = $("of").value;
  Object.assign($("of"), { value: home.label }).blur();  // The list names the class on the screen until the next is drawn.
  switchView({ kind: home.kind, label });
};
for (const [id, action] of Object.entries({ accept, undo, redo, back, skip })) $(id).onclick = action;
for (const tab of document.querySelectorAll("[data-kind]")) tab.onclick = () => switchView({ kind: tab.dataset.kind, label: home.label });

// Return the action that a key stands for, if any. No letter is a shortcut, so typing a name never triggers one.
function shortcut({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  const isCommand = metaKey || (ctrlKey && !altKey), isInField = target === $("name");
  if (isInField && target.value) return;
  if (isCommand) return { z: shiftKey ? redo : undo, y: redo }[key.toLowerCase()];
  // A digit types in a field that the user has clicked, since a new class's name may begin with one.
  const keyed = !isInField && state.classes.find((each) => each.key === key);
  if (!altKey && keyed) return (event) => choose(keyed, event);
  const isDeadKey = !isInField && /^\d$/.test(key) && state.classes.length && !state.classes.some(({ name }) => name.startsWith(key));
  if (isDeadKey) return () => showError(`No class has the key ${key}. To type a name that begins with it, click the field first.`);
  return !altKey && { Enter: !target.closest("button") && accept, ArrowLeft: back, ArrowRight: skip }[key];
}

document.addEventListener("keydown", (event) => {
  if (phase === "dialog" || event.target === $("of")) return;
  const action = shortcut(event);
  if (action) {
    event.preventDefault();
    action(event);
  } else if (!event.metaKey && (!event.ctrlKey || event.altKey) && /^(\S|Dead|Process)$/u.test(event.key)) $("name").focus();
});

// Notice a silent command, and refill an empty grid once the teacher has processed more images. A poll leaves the
// classes alone, or the buttons would move under the user's hand.
async function poll() {
  const began = phaseBegan, answer = phase === "idle" && await attempt("state", {}, PATIENCE_MS);
  if (phase === "idle" && phaseBegan === began) {
    const now = answer?.reply?.state;
    if (!answer) await act("", () => request("state", undefined, "failed").then(drawChoices));
    else if (now && !shown.cards.length && now.seen !== state.seen) await act("", () => show(home));
    else if (now) drawStatus(now);
  }
  setTimeout(poll, POLL_MS);
}

drawHistory(done.length ? `${done.at(-1).text}.` : "");
act("Your last change was not saved.", async () => {
  try {
    if (unanswered) await send(unanswered);
  } finally {
    await show(home);
  }
}).then(() => setTimeout(poll, POLL_MS));
