// This file draws a prediction on a card: its label, its scores, and a sentence for each flag.

const MOST_BARS = 5;
const SVG = "http://www.w3.org/2000/svg";

// Create an element. Labels, file names and messages reach the page only as text, never as HTML.
function element(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

// Split a label such as pitted_surface or AnnualCrop into nodes, so that a line may break between its words.
function words(label) {
  const parts = label.replace(/[_/.]+|\p{Ll}(?=\p{Lu})/gu, "$&\0").split("\0");
  return parts.flatMap((part) => [part, element("wbr")]);
}

// Format a probability. A threshold may be tiny, so a small one keeps two significant figures.
function percent(share) {
  if (share > 0.999 && share < 1) return "over 99.9%";
  return `${share < 0.01 ? Number((100 * share).toPrecision(2)).toLocaleString("en", { maximumFractionDigits: 20 }) : (100 * share).toFixed(1)}%`;
}

const scoreText = (score) => score < 0.001 ? "under 0.1%" : percent(Math.min(score, 0.9999));

// Return the sentences that explain a reply's flags. `rules` describes the model that answered, unless it was replaced.
function flagSentences(reply, rules) {
  const sentences = [], rule = rules?.reject, isUnder = reply.score < rules?.threshold;
  if (rule && "defect_score" in reply) {
    if (reply.where || !reply.reject) sentences.push(`The defect score is ${reply.defect_score.toFixed(2)}. The model rejects at ${rule.threshold} or more.`);
    if (reply.where) sentences.push(`In the pixels of the image that was sent, the worst place is from x ${reply.where[0]}, y ${reply.where[1]} to x ${reply.where[2]}, y ${reply.where[3]}.`);
  } else if (rule && (reply.reason ?? "defect") === "defect") {
    const bad = reply.top.filter(({ label }) => rule.classes.includes(label)).reduce((sum, { score }) => sum + score, 0);
    const chance = bad < 0.001 && rule.threshold < 0.001 ? percent(bad) : scoreText(bad);
    sentences.push(`The chance of ${rule.classes.join(" or ")} is ${chance}. The model rejects at ${percent(rule.threshold)} or more.`);
  }
  const rejects = reply.reject ? " The model rejects what it cannot judge." : "";
  if (reply.out_of_range) sentences.push(`Out of range: most of the pixel values lie outside those that the model was trained on.${rejects}`);
  if (reply.wrong_size) sentences.push(`Wrong size: the image has another shape than the training images, or was cropped already. Send the camera's whole frame.${rejects}`);
  if (reply.unfamiliar) sentences.push(`Unfamiliar: the image is unlike the training images, so the answer may mean nothing.${rejects}`);
  if (isUnder) {
    sentences.push(rules.threshold > 1 ? "Uncertain: this model flags every answer, since it was not shown to be precise enough."
      : `Uncertain: the best score is under this model's threshold of ${percent(rules.threshold)}, so a person should check it.`);
  } else if (reply.uncertain && !reply.reject) sentences.push("Uncertain: the best score is under the model's threshold.");
  if (reply.calibrated === false) sentences.push("The scores were never checked on unseen images, so they are not true chances.");
  return sentences;
}

// Return the parts of a card that has `picture` beside its text.
function cardAround(picture, name) {
  const card = {
    name, picture, article: element("article"), verdict: element("p", "verdict"), title: element("h2", "", "…"),
    flags: element("div", "flags"), note: element("p", "note", name), text: element("div", "text"), bars: element("div", "bars"),
  };
  card.box = document.createElementNS(SVG, "svg");
  card.box.setAttribute("class", "where");
  card.text.append(card.title, card.flags, card.note);
  card.article.append(card.verdict, picture, card.box, card.text, card.bars);
  return card;
}

// Frame `where` on the card's picture, whose own width and height are `size`. Without both, take the frame away.
function showBox(card, where, size) {
  card.box.replaceChildren();
  if (!where || !size) return;
  const [left, top, right, bottom] = where, frame = document.createElementNS(SVG, "rect");
  for (const [name, value] of Object.entries({ x: left, y: top, width: right - left, height: bottom - top })) frame.setAttribute(name, value);
  card.box.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  card.box.append(frame);
}

// Take the prediction off a card, and show `text` in its place.
function showText(card, text, className = "") {
  Object.assign(card.title, { className, textContent: text });
  card.article.className = card.verdict.textContent = card.flags.textContent = card.bars.textContent = "";
  card.note.textContent = card.name;
  showBox(card);
}

function showPrediction(card, { reply, times, rules }) {
  const verdict = { true: "rejected", false: "passed" }[reply.reject] ?? "";
  const isUnjudged = reply.unfamiliar || reply.out_of_range || reply.wrong_size, bad = rules?.reject?.classes;
  const why = isUnjudged ? "cannot be judged" : bad?.includes(reply.label) ? reply.label : `may be ${bad?.join(" or ") ?? "bad"}`;
  card.article.className = `${verdict} ${isUnjudged ? "unjudged" : ""}`;
  card.verdict.textContent = { rejected: `✕ Rejected: ${why}`, passed: "✓ Passed" }[verdict] ?? "";
  card.title.className = "";
  const lead = isUnjudged ? "Cannot judge. The nearest class is " : reply.reject && why !== reply.label ? "Most likely " : "";
  card.title.replaceChildren(...(isUnjudged && "defect_score" in reply ? ["Cannot judge"] : [lead, ...words(reply.label)]));
  card.flags.replaceChildren(...flagSentences(reply, rules).map((sentence) => element("p", "", sentence)));
  card.flags.classList.toggle("raised", FLAGS.some((flag) => reply[flag]));
  card.note.textContent = `${card.name} · model “${reply.model}” · ${times}`;
  const chances = "defect_score" in reply ? [] : reply.top.slice(0, MOST_BARS);  // An inspector's scores are not chances.
  card.bars.replaceChildren(...chances.flatMap(({ label, score }) => {
    const name = element("span", "label"), bar = element("div", "bar");
    name.append(...words(label));
    bar.style.width = `${100 * score}%`;
    return [name, element("span", "score", scoreText(score)), bar];
  }));
}
