// This file classifies the browser's camera.

const FRAME_MS = 100;
const RETRY_MS = 1000;
const STALE_MS = 900;  // An older answer must not stand beside a moving picture.
let camera = null;  // This holds the camera's stream while it is being classified.
let starting = false;  // The controls are not disabled meanwhile, because they would lose the keyboard's focus.

// Fill the menu with the cameras that are plugged in now, and return their ids.
async function listCameras() {
  const found = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
  const menu = byId("cameras"), used = camera?.getVideoTracks()[0].getSettings().deviceId ?? menu.value;
  menu.replaceChildren(...found.map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === used)));
  menu.hidden = found.length < 2;
  return found.map(({ deviceId }) => deviceId);
}

// Start the camera with this id, or the usual one if that has been unplugged.
async function startCamera(deviceId) {
  if (starting) return;
  stopCamera();
  if (!navigator.mediaDevices) return setNotice("A browser gives its camera only to a page on localhost or on HTTPS.");
  starting = true;
  try {
    const wanted = (await listCameras()).includes(deviceId) ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    camera = await navigator.mediaDevices.getUserMedia({ video: { ...wanted, width: { ideal: 1920 } } });
  } catch ({ name, message }) {
    return setNotice({
      NotAllowedError: "The browser was not allowed to use the camera. Allow it in this site's settings.",
      NotFoundError: "No camera was found.",
      NotReadableError: "The camera could not be started. Another program may be using it.",
    }[name] ?? `The camera could not be started: ${message || name}.`);
  } finally {
    starting = false;
  }
  const [track] = camera.getVideoTracks();
  track.onended = () => { stopCamera(); setNotice("The camera was disconnected."); };
  setNotice("");
  byId("camera").textContent = "Stop the camera";
  classifyStream(camera);
  await listCameras();
}

function stopCamera() {
  camera?.getTracks().forEach((track) => track.stop());
  camera = null;
  byId("camera-view").replaceChildren();
  byId("camera").textContent = "Use the camera";
}

// Classify the camera's newest frame, one request at a time, so that the answer never falls behind. While an answer
// shows, the picture that it is about covers the live video, because the part may have moved since.
async function classifyStream(stream) {
  const video = Object.assign(element("video", "picture"), { muted: true, playsInline: true }), canvas = element("canvas");
  const card = cardAround(video, "Camera");
  const judged = Object.assign(element("canvas", "picture"), { hidden: true });
  const showProblem = (text) => {
    judged.hidden = true;
    showText(Object.assign(card, { name: "Camera, live" }), text, "error");
  };
  let expiry;
  video.after(judged);
  byId("camera-view").append(Object.assign(card.article, { id: "live" }));
  video.srcObject = stream;
  video.play().catch(() => {});  // Playing fails if the camera is stopped first.
  while (camera === stream) {
    let pause = new Promise((resolve) => setTimeout(resolve, FRAME_MS));
    if (!document.hidden && video.readyState >= video.HAVE_CURRENT_DATA) {
      Object.assign(canvas, { width: video.videoWidth, height: video.videoHeight }).getContext("2d").drawImage(video, 0, 0);
      const taken = performance.now();
      const frame = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
      const answer = await predict(byId("model").value, frame).catch((error) => ({ error }));
      if (camera !== stream) return;
      clearTimeout(expiry);
      if (answer.error) {
        showProblem(answer.error.message);
        pause = new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      } else if (performance.now() - taken > STALE_MS) {
        showProblem(`The answer took ${((performance.now() - taken) / 1000).toFixed(1)} seconds, too long for it to be about this picture.`);
      } else {
        Object.assign(judged, { width: canvas.width, height: canvas.height, hidden: false }).getContext("2d").drawImage(canvas, 0, 0);
        showPrediction(Object.assign(card, { name: `Camera, ${canvas.width} × ${canvas.height}, the last picture that was judged` }), answer);
        showBox(card, answer.reply.where, [canvas.width, canvas.height]);
        expiry = setTimeout(() => showProblem("Waiting for the server. This picture has not been judged."), STALE_MS);
      }
    }
    await pause;
  }
}

byId("camera").onclick = () => (camera ? stopCamera() : startCamera(byId("cameras").value));
byId("cameras").onchange = ({ target }) => startCamera(target.value);
navigator.mediaDevices?.addEventListener("devicechange", listCameras);
