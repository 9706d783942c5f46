// The combined figure, below the matrix.

function coverageNote() {
  const { ok, text, html, advice } = data.coverage;
  const link = html ? fileLink(`./${html}`, "Open the coverage report.") : advice;
  return h(`p.card.note.coverage${ok ? "" : ".failed.toned"}`, `${text} `, link);
}

additions.matrixNotes.push(coverageNote);
