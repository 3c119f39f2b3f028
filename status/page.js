// The server renders and escapes everything. This only swaps in its latest page.
async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(10000) });
    const main = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    offline.hidden = reply.ok && main !== null;
    // A selection is left alone, so that an error can be copied.
    if (offline.hidden && getSelection().isCollapsed) document.querySelector("main").replaceChildren(...main.childNodes);
  } catch {
    offline.hidden = false;
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
