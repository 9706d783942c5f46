// What the scripts of other parts add to the page. They run after this folder's, and before main.js.

const additions = {
  sections: [], // [id, title, make], as in main.js
  matrixNotes: [], // () => a node below the matrix
  causeNotes: [], // (key, findings) => a node at the top of a cause's card
  chips: [], // (findings) => chips beside a test
  packageNotes: [], // (record, name) => a node after a package's version
};
