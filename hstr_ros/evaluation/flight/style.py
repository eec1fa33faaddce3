"""The style sheet of a flight's report."""

STYLE = """
:root { --ink: #1b2430; --dim: #5b6775; --line: #e0e5ea; --card: #fff; --page: #f4f6f8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6ebf0; --dim: #9aa7b4; --line: #313b46; --card: #1d252e; --page: #141a21 }
}
* { box-sizing: border-box }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 68em; margin: 0 auto; padding: 1.5em 1em 4em; overflow-wrap: anywhere }
h1 { font-size: 1.75em; line-height: 1.25; margin: .2em 0 .4em }
h2 { font-size: 1.25em; margin: 2em 0 .4em }
h3 { font-size: .92em; margin: 0 0 .5em }
figure { margin: 0 }
.title, .note, figcaption, th { color: var(--dim) }
.note { margin: 0 0 .9em; max-width: 54em }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 10px;
  padding: .9em 1.1em; margin-bottom: .8em; overflow-x: auto }
header.card { border-top: 5px solid var(--mood); padding: 1.3em 1.6em }
.good { --mood: #1f9d63 } .bad { --mood: #d1453b } .unknown { --mood: #d9902a }
.tiles { display: flex; flex-wrap: wrap; gap: 1em 2.8em; margin-top: 1.2em; color: var(--dim) }
.tiles b { display: block; font-size: 1.7em; line-height: 1.2; color: var(--ink) }
.tiles div:first-child b { color: var(--mood) }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th { font-size: .86em; font-weight: 600 }
th, td { padding: .35em .6em; text-align: right; white-space: nowrap }
td { border-top: 1px solid var(--line) }
.words th, .words td, th:first-child, td:first-child { text-align: left }
.words td + td { white-space: normal }
.grid { display: grid; gap: 0 .8em;
  grid-template-columns: repeat(auto-fill, minmax(min(26em, 100%), 1fr)) }
svg text { fill: var(--dim); font-size: 11px; text-anchor: middle }
svg .y { text-anchor: end }
svg .rule { stroke: var(--line) }
polyline { fill: none; stroke-width: 1.8; stroke-linejoin: round }
figcaption { font-size: .86em }
.legend span { margin-right: 1.3em }
.legend i { display: inline-block; width: .8em; height: .8em; border-radius: 50%; margin: 0 .4em }
img { display: block; width: 100% }
.strip { display: grid; grid-template-columns: repeat(3, 1fr); gap: .6em }
.slider { position: relative; border-radius: 10px; overflow: hidden }
.slider img + img { position: absolute; top: 0; clip-path: inset(0 calc(100% - var(--at)) 0 0) }
.slider::before, .slider::after { content: ""; position: absolute; left: var(--at); top: 50%;
  z-index: 1; transform: translate(-50%, -50%); background: #fff; box-shadow: 0 0 4px #0008;
  pointer-events: none }
.slider::before { width: 2px; height: 100% }
.slider::after { content: "\\2194"; width: 2.2em; line-height: 2.2; border-radius: 50%;
  text-align: center; color: #1b2430 }
.slider:focus-within::after { outline: 2px solid #0f7b8a }
.slider span { position: absolute; top: .7em; left: .7em; padding: .1em .7em; border-radius: 1em;
  background: #000a; color: #fff }
.slider span + span { left: auto; right: .7em }
.slider input { position: absolute; top: 0; width: 100%; height: 100%; margin: 0; opacity: 0;
  cursor: ew-resize }
"""
