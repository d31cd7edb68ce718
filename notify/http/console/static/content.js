// A message as its recipient would get it. Its HTML goes to mail.html, and never into this page.

import { el } from "./dom.js";
import { facts } from "./widgets.js";

function mailFrame(html) {
  // A frame with no origin cannot be addressed by one.
  const onload = ({ target }) => target.contentWindow.postMessage(html, "*");
  return el("iframe.mail", { sandbox: "allow-scripts", src: "console/mail.html", title: "The message’s HTML", onload });
}

export function content(message) {
  const folded = (title, text) => el("details", el("summary", title), el("pre", text));
  const json = (title, value) => value && folded(title, JSON.stringify(value, null, 2));
  return [
    facts({
      To: message.to ?? message.recipient,
      From: message.sender,
      "Reply to": message.reply_to,
      Subject: message.subject,
      Attachments: message.attachments?.map(({ filename }) => filename).join(", "),
    }),
    message.body && el("pre.body", message.body),
    message.html && [
      mailFrame(message.html),
      el("p.hint", "Scripts, links and remote images are switched off."),
      folded("HTML source", message.html),
    ],
    json("Data", message.data),
    json("Metadata", message.metadata),
    json("Fallback", message.fallback),
  ];
}
