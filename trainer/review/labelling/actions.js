// This file holds the actions behind the page's keys and buttons.

const RANDOM_AFTER_GRID = 3;
// `visited` lists the images that were shown singly, for Back. `skipped` holds each view's skipped or dropped images.
const visited = [], skipped = new Map();
// Each tab undoes only its own changes, and keeps them through a reload.
const changes = JSON.parse(sessionStorage.getItem(location.pathname) ?? "[]");
// `home` is the view that the user picked. The page returns to it after each choice.
let home = { kind: "next" }, visitedIndex = 0, randomDue = 0, busy = false;

// GET `path`, or POST `body` to it. Return the reply, or throw its error.
async function request(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && options).catch(() => {
    throw new Error("The server does not answer. Is `kcnn label` still running?");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { isStale: response.status === 409 });
  drawStatus(reply.state);
  if (body) state = reply.state;  // A poll leaves the classes alone, or the buttons would move under the user's hand.
  return reply;
}

const showError = (text) => Object.assign($("error"), { textContent: text, hidden: !text });

// Run `action` unless another is running, and show `failure` if it throws. Input that arrives meanwhile is dropped
// rather than queued, because it was meant for the image that is being replaced.
async function runAction(failure, action) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  showError("");
  try {
    await action();
  } catch (error) {
    showError(`${error.isAfterSaving ? "" : failure} ${error.message}`.trim());
    if (error.isStale) await show(shown.single && shown.cards[0] ? { kind: "one", row: shown.cards[0].row } : home);
  } finally {
    document.body.ariaBusy = busy = false;
  }
}

// Return the list of images that were skipped or dropped in a view, which that view does not offer again.
function skippedIn({ kind, label, row }) {
  const key = JSON.stringify(["next", "random", "one"].includes(kind) ? "next" : [kind, label, row]);
  return skipped.get(key) ?? skipped.set(key, []).get(key);
}

// Fetch a view's images and draw them.
async function show(view) {
  const size = gridSize();
  const wanted = { ...view, without: skippedIn(view), count: size.columns * size.rows };
  const reply = await request("show", wanted).catch((error) => {
    throw Object.assign(error, { isAfterSaving: true });
  });
  if (view.kind === "random" && !reply.cards.length) return show(home);
  shown = { ...reply, kind: view.kind, gridSize: size, single: ["next", "random", "one"].includes(view.kind) };
  if (view === home) Object.assign(home, { label: reply.label, cluster: reply.cluster });
  const row = shown.single ? shown.cards[0]?.row : undefined;
  if (!view.isBack) {
    if (row !== undefined && visited.at(-1) !== row) visited.push(row);
    visitedIndex = row === undefined ? visited.length : visited.length - 1;
  }
  draw();
}

// Show the next images: a random one if any is due after a grid, and otherwise more of the home view.
function advance() {
  if (shown.kind === "cluster") home.cluster += 1;
  return show(randomDue-- > 0 ? { kind: "random" } : home);
}

const open = (row) => runAction("", () => show({ kind: "one", row }));
const back = () => runAction("", () => visitedIndex > 0 && show({ kind: "one", row: visited[--visitedIndex], isBack: true }));

const switchView = (view) => runAction("", () => {
  [home, randomDue] = [view, 0];
  if (!["guessed", "cluster"].includes(view.kind) || !shown.cards.length) skippedIn(view).length = 0;
  return show(home);
});

const skip = () => runAction("", () => {
  if (visitedIndex < visited.length - 1) return show({ kind: "one", row: visited[++visitedIndex], isBack: true });
  if (!shown.cards.length) skippedIn(home).length = 0;
  if (!["one", "cluster"].includes(shown.kind)) skippedIn(shown.single ? shown : home).push(...shown.cards.map(({ row }) => row));
  return advance();
});

// Store this tab's changes for a reload, and show `text` beside the Undo button.
function updateUndo(text) {
  sessionStorage.setItem(location.pathname, JSON.stringify(changes));
  if (text) $("saved").textContent = $("saved").title = text;
  $("undo").disabled = !changes.length;
}

function recordChange(change, text, row) {
  changes.push({ change, text, row });
  updateUndo(`${text}.`);
}

// Label the selected images, if the user has had time to see them. `decide` returns the request's fields, or nothing if
// the user cancels.
function save(event, decide) {
  if (busy || !canLabel()) return;
  const cards = selectedCards(), why = whyNotSeen(cards.map(({ image }) => image), event);
  if (why) return showError(`Not saved: ${why}.`);
  runAction("That choice was not saved.", async () => {
    const choice = await decide();
    if (!choice) return;
    const { change } = await request("labels", { ...choice, images: cards.map(({ row, label, how }) => ({ row, was: label, how })) });
    const what = shown.single ? cards[0].name.split("/").pop().replace(/^.+(.{32})$/u, "…$1") : images(cards.length);
    const text = choice.label ? `Saved ${what} as ${choice.label}` : `Removed the label of ${what}`;
    recordChange(change, text, shown.single ? cards[0].row : null);
    if (!shown.single) {
      skippedIn(home).push(...shown.cards.filter(({ dropped }) => dropped).map(({ row }) => row));
      randomDue = RANDOM_AFTER_GRID;
    }
    // These images must not take a second label, even if the next ones fail to load.
    for (const card of cards) card.dropped = true;
    await advance();
  });
}

const choose = (label, event) => save(event, () => ({ label }));

// Handle Enter: save the offered label, or move on from an image whose label is not in doubt.
function accept(event) {
  const [card] = shown.cards;
  if (shown.single && card?.label && !card.doubtful) return skip();
  if (offeredLabel()) choose(offeredLabel(), event);
}

// Return the class with this name. Case is ignored, unless that would match several classes.
function classNamed(typed) {
  const names = state.classes.map(({ name }) => name), alike = names.filter((name) => name.toLowerCase() === typed.toLowerCase());
  return names.includes(typed) ? typed : alike.length === 1 ? alike[0] : undefined;
}

$("typed").onsubmit = (event) => {
  event.preventDefault();
  const typed = $("name").value.normalize().trim();
  if (typed) save(event, () => classNamed(typed) ? { label: classNamed(typed) } : ask(`There is no class named “${typed}”.`, [
    ...matchingClasses(typed).slice(0, 5).map(({ name }) => [`Save as ${name}`, { label: name }]),
    [`Make the class “${typed}”`, { label: typed, new: true }],
  ]));
};

const undo = () => runAction("That was not undone.", async () => {
  if (!changes.length) return;
  const { change, text, row } = changes.at(-1);
  await request("undo", { change }).catch((error) => {
    if (error.isStale) updateUndo(changes.pop() && "");
    throw error;
  });
  changes.pop();
  updateUndo(`Undone: ${text}.`);
  randomDue = 0;
  await show(row === null ? home : { kind: "one", row });
});

$("rename").onclick = () => runAction("The class was not changed.", async () => {
  const old = home.label, field = element("input", { value: old, ariaLabel: "The new name", maxLength: $("name").maxLength });
  field.onkeydown = (event) => { if (event.key === "Enter") { cancelEvent(event); $("dialog").querySelector("button").click(); } };
  const asked = ask(`Give “${old}” a new name, or the name of the class to merge it into.`, [["Rename", true]], field);
  field.select();
  if (!await asked) return;
  const typed = field.value.normalize().trim(), merge = ![undefined, old].includes(classNamed(typed));
  const label = merge ? classNamed(typed) : typed, { count } = state.classes.find(({ name }) => name === old);
  if (label === old || (merge && !await ask(`Merge “${old}”, with its ${images(count)}, into “${label}”?`, [["Merge", true]]))) return;
  const { change } = await request("rename", { old, label, merge });
  recordChange(change, merge ? `Merged ${old} into ${label}` : `Renamed ${old} to ${label}`, null);
  await show(Object.assign(home, { label }));
});

$("finish").onclick = () => runAction("", async () => ask(
  "Your labels are saved. Stop kcnn label with Ctrl-C, and run:", [], element("pre", {}, (await request("command")).command)));
$("remove").onclick = (event) => choose(null, event);
$("name").oninput = drawChoices;
$("of").onchange = () => { $("of").blur(); switchView({ kind: home.kind, label: $("of").value }); };
for (const [id, action] of Object.entries({ accept, undo, back, skip })) $(id).onclick = action;
for (const tab of document.querySelectorAll("[data-kind]")) tab.onclick = () => switchView({ kind: tab.dataset.kind, label: home.label });

// No letter is a shortcut, so typing a class's name never triggers an action.
document.addEventListener("keydown", (event) => {
  const { key, target } = event, command = event.metaKey || (event.ctrlKey && !event.altKey);
  if (document.querySelector("dialog[open]") || target === $("of")) return;
  if (target === $("name") && key === "Escape") return Object.assign(target, { value: "" }).blur(), drawChoices();
  if (target === $("name") && (target.value || !command)) return;
  const keyed = state.classes.find((each) => each.key === key);
  const action = command ? key.toLowerCase() === "z" && !event.shiftKey && undo : !event.altKey && (
    keyed ? () => choose(keyed.name, event) : { Enter: !target.closest("button") && accept, ArrowLeft: back, ArrowRight: skip }[key]);
  if (action) {
    event.preventDefault();
    action(event);
  } else if (!command && /^(\S|Dead|Process)$/u.test(key)) $("name").focus();
});

// Poll the server, and refill an empty grid once the teacher has processed more images.
setInterval(async () => {
  const before = state.seen, now = await request("state").catch(() => null);
  if (!shown.cards.length && now && now.state.seen !== before) runAction("", () => show(home));
}, 2000);

updateUndo(changes.length ? `${changes.at(-1).text}.` : "");
runAction("", () => show(home));
