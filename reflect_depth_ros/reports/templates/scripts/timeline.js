// The frame slider, its strip of faults, and the thumbnails. A pose is an index into the arrays
// of timeline.py, which a very long run subsamples; `frameIndices` gives its frame.

const FRAME_COLORS = { usable: "#2f7d4f", warning: "#ffb347", withheld: "#ff4d4d" };
const MAX_PLAYBACK_GAP_S = 1; // playback skips a longer gap between frames

class Timeline {
  /** `onSeek` is called after the user changes the current pose. */
  constructor(frames, thumbnails, onSeek) {
    Object.assign(this, { frames, onSeek, pose: 0, timer: null });
    this.thumbnails = thumbnails.map((t) => ({ ...t, pose: this.findPose(t.frameIndex) }));
    const slider = getElement("frame");
    const strip = getElement("fault-strip");
    slider.max = frames.times.length - 1;
    slider.oninput = () => this.seekPose(slider.valueAsNumber);
    strip.onclick = ({ offsetX }) =>
      this.seekPose(this.findPose(Math.floor((offsetX / strip.clientWidth) * frames.frameCount)));
    getElement("play").onclick = () => this.setPlaying(this.timer === null);
    for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
      const label = this.formatTime(Math.round(fraction * slider.max));
      getElement("time-axis").append(createElement("span", {}, label));
    }
    this.drawStrip(strip);
    this.showFrame();
  }

  /** Returns the last pose at or before `frameIndex`. */
  findPose(frameIndex) {
    return Math.max(this.frames.frameIndices.findLastIndex((index) => index <= frameIndex), 0);
  }

  findInterval(pose) {
    const { frameIndices, cameraIndices, intervals } = this.frames;
    return intervals.find(
      ({ first, last, cameraIndex }) =>
        first <= frameIndices[pose] && frameIndices[pose] <= last && cameraIndex === cameraIndices[pose],
    );
  }

  /** Returns the position, optical axis and intrinsics of the current pose. */
  getCamera() {
    const { positions, directions, cameras, cameraIndices } = this.frames;
    return {
      ...cameras[cameraIndices[this.pose]],
      position: getPoint(positions, this.pose),
      direction: getPoint(directions, this.pose),
    };
  }

  formatTime(pose) {
    return `${this.frames.times[pose].toFixed(1)} s`;
  }

  seekPose(pose) {
    getElement("frame").value = this.pose = pose;
    this.showFrame();
    this.onSeek();
  }

  /** Starts or stops playback, which follows one camera at the recorded rate. */
  setPlaying(isPlaying) {
    const { times, cameraIndices } = this.frames;
    clearInterval(this.timer);
    this.timer = null;
    getElement("play").textContent = isPlaying ? "Pause" : "Play";
    if (!isPlaying) return;
    const findNextPose = (pose) => cameraIndices.indexOf(cameraIndices[pose], pose + 1);
    if (findNextPose(this.pose) < 0) this.seekPose(cameraIndices.indexOf(cameraIndices[this.pose]));
    let previousMs = performance.now();
    let budgetS = 0;
    this.timer = setInterval(() => {
      budgetS += (performance.now() - previousMs) / 1000;
      previousMs = performance.now();
      let pose = this.pose;
      for (let next = findNextPose(pose); next >= 0; pose = next, next = findNextPose(pose)) {
        const stepS = Math.min(times[next] - times[pose], MAX_PLAYBACK_GAP_S);
        if (stepS > budgetS) break;
        budgetS -= stepS;
      }
      if (pose !== this.pose) this.seekPose(pose);
      if (findNextPose(pose) < 0) this.setPlaying(false);
    }, 33);
  }

  drawStrip(canvas) {
    const { frameCount, intervals } = this.frames;
    const context = canvas.getContext("2d");
    const scale = canvas.width / frameCount;
    context.fillStyle = FRAME_COLORS.usable;
    context.fillRect(0, 0, canvas.width, 1);
    for (const { first, last, isWithheld } of intervals.toSorted((a, b) => a.isWithheld - b.isWithheld)) {
      context.fillStyle = isWithheld ? FRAME_COLORS.withheld : FRAME_COLORS.warning;
      context.fillRect(first * scale, 0, Math.max((last - first + 1) * scale, 4), 1);
    }
  }

  showFrame() {
    const { frameIndices, frameCount } = this.frames;
    const interval = this.findInterval(this.pose);
    const outcome = !interval
      ? "usable"
      : `${interval.isWithheld ? "withheld" : "usable, with a warning"}. ${interval.cause}`;
    getElement("frame-status").textContent =
      `Frame ${frameIndices[this.pose] + 1} of ${frameCount}, at ${this.formatTime(this.pose)}, ` +
      `from ${this.getCamera().name}: ${outcome}.`;
    this.showThumbnail(this.findNearestThumbnail());
  }

  /** Returns the current camera's nearest thumbnail, if it has one. */
  findNearestThumbnail() {
    const { cameraIndices } = this.frames;
    return this.thumbnails
      .filter(({ pose }) => cameraIndices[pose] === cameraIndices[this.pose])
      .sort((a, b) => Math.abs(a.pose - this.pose) - Math.abs(b.pose - this.pose))[0];
  }

  showThumbnail(thumbnail) {
    getElement("thumbnail-caption").textContent = thumbnail
      ? `Nearest stored image: frame ${thumbnail.frameIndex + 1}, at ${this.formatTime(thumbnail.pose)}`
      : "Image";
    const panels = ["image", "depth", "confidence"].map((name) =>
      thumbnail?.[name]
        ? createElement("img", { src: thumbnail[name], alt: name })
        : createElement("span", { className: "absent dim" }, `No ${name}`),
    );
    getElement("thumbnails").replaceChildren(...panels);
  }
}

const decodeFrames = (encoded) =>
  decodeFields(encoded, {
    frameIndices: Uint32Array,
    times: Float64Array,
    positions: Float32Array,
    directions: Float32Array,
    cameraIndices: Uint32Array,
  });
