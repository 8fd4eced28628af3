// This file classifies the images that are dropped, pasted or chosen.

const MOST_FROM_FOLDERS = 200, MOST_NAMED = 3;
const IMAGE_NAME = /\.(jpe?g|jpe|jfif|mpo|a?png|gif|bmp|webp|avifs?|hei[cf]|hif|tiff?|p[bgpnf]m)$/i;
let working = false;
const waiting = [];
const failed = new Set();

// Show `blob` as the card's picture, and resolve to whether the browser could decode it.
function showPicture(card, blob) {
  const picture = Object.assign(element("img"), { alt: "", src: URL.createObjectURL(blob) });
  return new Promise((resolve) => {
    picture.onload = picture.onerror = ({ type }) => {
      URL.revokeObjectURL(picture.src);
      if (type === "load") card.picture.replaceChildren(picture);
      resolve(type === "load");
    };
  });
}

function newCard(file, name) {
  const card = { ...cardAround(element("div", "picture"), name), file, button: element("button", "", "Try again") };
  card.article.dataset.name = name;
  card.text.append(card.button);
  card.button.onclick = () => enqueue([card]);
  card.shown = showPicture(card, file);
  return card;
}

// Count the rejected cards, and name those with no verdict, so that a file that failed or still waits is not taken to have passed.
function updateTally() {
  const cards = (kind) => [...byId("results").querySelectorAll(`article${kind}`)];
  const total = cards("").length, unjudged = cards(".rejected.unjudged").length;
  const names = cards(":not(.rejected, .passed)").map(({ dataset }) => dataset.name), more = names.length - MOST_NAMED;
  byId("tally").textContent = [
    `Rejected: ${cards(".rejected").length} of the ${total} files below.`,
    unjudged && `Of those rejected, ${unjudged} could not be judged.`,
    names.length && `Not inspected: ${names.length} (${names.slice(0, MOST_NAMED).join(", ")}${more > 0 ? ` and ${more} more` : ""}).`,
  ].filter(Boolean).join(" ");
  byId("summary").hidden = total < 2 || names.length === total;
}

async function classify(card) {
  // Otherwise fetch would report a file that has gone as a fault of the network.
  await card.file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Failure("This cannot be read. It is a folder, or was moved or changed after you chose it.", 400);
  });
  if (!card.file.size) throw new Failure("This file is empty.", 400);
  const answer = await predict(card.model, card.file);
  showPrediction(card, answer);
  updateTally();
  if (await card.shown) {
    const { naturalWidth, naturalHeight } = card.picture.firstChild;
    showBox(card, answer.reply.where, [naturalWidth, naturalHeight]);
  } else {  // A thumbnail from the server does not have the file's own size, so it gets no frame.
    await request(`predict/thumbnail?${modelQuery(card.model)}`, card.file).then(({ reply }) => showPicture(card, reply), () => {});
  }
}

function showFailure(card, error) {
  showText(card, error.message, "error");
  if (models.find(({ name }) => !card.model || name === card.model)?.reject) {
    [card.article.className, card.verdict.textContent] = ["uninspected", "! Not inspected"];
  }
  card.button.hidden = !error.mayPass;
  if (error.mayPass) failed.add(card);
  updateRetryButton();
}

function updateRetryButton() {
  Object.assign(byId("retry-all"), { hidden: failed.size < 2, textContent: `Try ${failed.size} images again` });
}

// Classify the cards' images one at a time, so that each latency is that image's own.
async function enqueue(cards) {
  for (const card of cards) {
    card.model = byId("model").value;
    card.button.hidden = true;
    showText(card, "…");
    failed.delete(card);
    waiting.push(card);
  }
  updateRetryButton();
  updateTally();
  if (working) return;
  working = true;
  while (waiting.length) {
    const card = waiting.shift();
    await classify(card).catch((error) => {
      // The waiting images would each take as long, only to fail in the same way.
      for (const each of [card, ...(error.affectsAll ? waiting.splice(0) : [])]) showFailure(each, error);
      if (error.status === 404) listModels();
    });
  }
  working = false;
}

function addFiles(named, notice = "") {
  setNotice(notice);
  const cards = named.map(([file, name]) => newCard(file, name));
  byId("results").prepend(...cards.map(({ article }) => article));
  enqueue(cards);
}

// Yield the images under a folder, in the order of their names, without hidden files.
async function* imagesIn(folder) {
  const reader = folder.createReader(), entries = [];
  for (let part; (part = await new Promise((...ends) => reader.readEntries(...ends))).length;) entries.push(...part);
  entries.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (entry.isDirectory) yield* imagesIn(entry);
    else if (IMAGE_NAME.test(entry.name)) yield entry;
  }
}

async function receiveTransfer(transfer) {
  // The browser empties a transfer when its event ends, so read the items before any await.
  const items = [...transfer.items].filter(({ kind }) => kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const named = [], notices = [];
  let room = MOST_FROM_FOLDERS;
  for (const { entry, file } of items) {
    if (!entry?.isDirectory) {
      if (file) named.push([file, file.name]);
      continue;
    }
    try {
      const before = room;
      for await (const image of imagesIn(entry)) {
        if (--room < 0) break;
        named.push([await new Promise((...ends) => image.file(...ends)), image.fullPath.slice(1)]);
      }
      if (room === before) notices.push(`The folder ${entry.name} has no images.`);
    } catch {
      notices.push(`Not all of the folder ${entry.name} could be read.`);
    }
  }
  if (room < 0) notices.push(`These are the first ${MOST_FROM_FOLDERS} images. For more, use kcnn predict.`);
  if (items.length) addFiles(named, notices.join(" "));
}

byId("files").onchange = ({ target }) => {
  addFiles([...target.files].map((file) => [file, file.name]));
  target.value = "";
};
byId("key").onchange = async () => {
  await listModels();
  if (!keyRefused) enqueue([...failed]);
};
byId("retry-all").onclick = () => enqueue([...failed]);
document.onpaste = (event) => { receiveTransfer(event.clipboardData); };
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  receiveTransfer(event.dataTransfer);
};
