// The failures that an entry has covered.

additions.sections.push(["known", "Known failures", () => listSection("known", "may fail until their date")]);
