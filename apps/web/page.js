// Applies the server's stream of changes to the page, and handles microphone input and speech output.
window.lab = (() => {
  const SAMPLE_RATE = 16000;
  const MAX_RECORDING_MS = 30000;
  const pageState = { turns: [], busy: [] };
  const subscribers = {};
  const controlQueue = [];
  let sessionUrl, chatLog, recorder, currentAudio;
  let [isSpeechEnabled, isSpeechInterrupted] = [false, false];
  let audioQueue = [];
  // A reload resumes the session. The entry exists only between two loads, so a duplicated tab gets its own session.
  const previousPage = JSON.parse(sessionStorage.getItem("hailo-lab") ?? '{"key": "", "message": ""}');
  let sessionKey = previousPage.key;
  sessionStorage.removeItem("hailo-lab");
  addEventListener("pageshow", () => sessionStorage.removeItem("hailo-lab"));
  addEventListener("pagehide", ({ persisted }) => {
    const message = document.querySelector("#message textarea")?.value ?? previousPage.message;
    sessionStorage.setItem("hailo-lab", JSON.stringify({ key: sessionKey, message }));
    if (sessionUrl && !persisted) navigator.sendBeacon(`${sessionUrl}/leave`);
  });

  function connectStream(key) {
    sessionKey = key;
    restoreMessage();
    sessionUrl = new URL(`live/${key}`, document.baseURI).href;
    const stream = new EventSource(sessionUrl);
    stream.onmessage = ({ data }) => applyChanges(JSON.parse(data));
    stream.onerror = () => {
      // The browser retries a lost connection by itself. It closes the stream if the server no longer has this session.
      if (stream.readyState === EventSource.CLOSED) location.reload();
      else showNotice("The connection to the bench is lost. Trying again…");
    };
  }

  // Text that was typed while the page loaded takes precedence.
  function restoreMessage() {
    const textarea = document.querySelector("#message textarea");
    if (!previousPage.message || textarea.value) return;
    textarea.value = previousPage.message;
    textarea.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function applyChanges({ speak = [], ...changes }) {
    for (const id of pageState.turns) if (changes.turns && !changes.turns.includes(id)) delete pageState[id];
    Object.assign(pageState, changes);
    for (const name in changes) subscribers[name]?.(changes[name]);
    document.body.classList.toggle("busy", pageState.busy.length > 0);
    renderTurns(changes);
    if (changes.turns) stopSpeech(false);
    if (changes.turns) subscribers.notice?.(pageState.notice); // A new message clears the text of `showNotice`.
    for (const text of isSpeechEnabled && !isSpeechInterrupted ? speak : []) {
      audioQueue.push(Object.assign(new Audio(), { preload: "none", src: `${sessionUrl}/say?${new URLSearchParams({ text })}` }));
    }
    playNextSentence();
  }

  function subscribe(name, callback) {
    subscribers[name] = callback;
    if (name in pageState) callback(pageState[name]);
  }

  function showNotice(text) {
    subscribers.notice?.(Object.assign(document.createElement("p"), { className: "notice", textContent: text }).outerHTML);
  }

  function onButtonClick(element, handler) {
    // The second click of a double click is ignored. It could send a message twice, or approve the next call.
    element.addEventListener("click", ({ target, detail }) => target.matches("button") && detail < 2 && handler(target));
  }

  function attachChatLog(element, triggerEvent) {
    chatLog = element.querySelector("#turns");
    onButtonClick(element, (button) => triggerEvent(button.matches(".correct") ? "select" : "click", button.value));
    renderTurns(pageState);
  }

  function attachControlPanel(name, element) {
    subscribe(name, (html) => patchHtml(element, html));
    attachControls(element, sendControl);
  }

  // Requests are sent one at a time, so that a release cannot precede its press. The first entry is in progress.
  async function sendControl(request) {
    const isSliderMove = (entry) => entry.input === request.input && !Number.isInteger(entry.value);
    if (controlQueue.length > 1 && request.input && isSliderMove(controlQueue.at(-1))) controlQueue.pop();
    if (controlQueue.push(request) > 1) return;
    for (; controlQueue.length; controlQueue.shift()) {
      await postJson("control", controlQueue[0], "The request failed. Check the connection and the server's log.");
    }
  }

  function requestEmergencyStop() {
    stopSpeech();
    postJson("emergency-stop", {}, "The emergency stop did not reach the bench. Press it again, or cut the power.");
  }

  async function postJson(route, body, failureText) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = sessionUrl && (await fetch(`${sessionUrl}/${route}`, options).catch(() => null));
    if (!response?.ok) showNotice(failureText);
  }

  // Only changed turns are rendered again, so that an open trace stays open.
  function renderTurns(changes) {
    if (!chatLog) return;
    const isScrolledToEnd = chatLog.scrollHeight - chatLog.scrollTop - chatLog.clientHeight < 60;
    for (const row of [...chatLog.children]) if (!pageState.turns.includes(row.id)) row.remove();
    for (const id of pageState.turns) {
      const row = chatLog.children[id] ?? chatLog.appendChild(Object.assign(document.createElement("article"), { id }));
      if (id in changes) row.innerHTML = changes[id];
      row.ariaBusy = pageState.busy.includes(id) && !row.querySelector(".question");
    }
    if (isScrolledToEnd || changes.turns) chatLog.scrollTop = chatLog.scrollHeight;
  }

  async function downloadFile(name) {
    const response = await fetch(`${sessionUrl}/${name}`).catch(() => null);
    if (!response?.ok) return showNotice((await response?.json().catch(() => null))?.detail ?? "The download failed. Try again.");
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  function playNextSentence() {
    if (!currentAudio && audioQueue.length) {
      const audio = (currentAudio = audioQueue.shift());
      audio.onended = () => currentAudio === audio && ((currentAudio = null), playNextSentence());
      audio.play().catch(audio.onended);
    }
    if (audioQueue.length) audioQueue[0].preload = "auto"; // Only the next sentence is synthesized in advance.
  }

  function stopSpeech(untilNextTurn = true) {
    currentAudio?.pause();
    [currentAudio, audioQueue, isSpeechInterrupted] = [null, [], untilNextTurn];
  }

  function setSpeechEnabled(enabled) {
    isSpeechEnabled = enabled;
    stopSpeech();
  }

  async function toggleRecording() {
    if (recorder?.state === "recording") return recorder.stop();
    stopSpeech();
    if (!navigator.mediaDevices) return showNotice("Browsers give the microphone only to localhost or https. Use the link from --share.");
    const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => null);
    if (!microphone) return showNotice("There is no microphone to use. Plug one in, and allow it beside the address bar.");
    const button = document.getElementById("talk");
    const setButtonState = (state, label) => ((button.dataset.state = state), (button.textContent = label));
    recorder = new MediaRecorder(microphone);
    const timeoutId = setTimeout(() => recorder.stop(), MAX_RECORDING_MS);
    recorder.ondataavailable = async ({ data }) => {
      clearTimeout(timeoutId);
      for (const track of microphone.getTracks()) track.stop();
      setButtonState("transcribing", "…");
      await sendRecording(data).catch(() => showNotice("The recording did not arrive. Press Talk, speak, then press Done."));
      setButtonState("", "Talk");
    };
    recorder.start();
    navigator.sendBeacon(`${sessionUrl}/warm`); // Whisper loads during the recording.
    setButtonState("recording", "Done");
  }

  // The browser decodes to 16-bit mono samples, so that the server needs no ffmpeg.
  async function sendRecording(recording) {
    const audio = await new OfflineAudioContext(1, 1, SAMPLE_RATE).decodeAudioData(await recording.arrayBuffer());
    const body = Int16Array.from(audio.getChannelData(0), (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
    const headers = { "Content-Type": "application/octet-stream" };
    if (!(await fetch(`${sessionUrl}/listen`, { method: "POST", headers, body })).ok) throw new Error("The server rejected the recording");
  }

  return { previousPage, connectStream, subscribe, onButtonClick, attachChatLog, attachControlPanel, requestEmergencyStop, downloadFile, stopSpeech, setSpeechEnabled, toggleRecording };
})();
