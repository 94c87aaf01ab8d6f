Name: DraftReview
Description: One agent drafts a paragraph on a topic, and another reviews and improves it.
Agents:
  draft:
    Agent:
      SystemInstructions: You are a writer. You write clear, vivid prose.
    InputTemplate: "Write one paragraph of about five sentences on this topic: {{input}}"
    OutputKey: text
  review:
    Agent:
      SystemInstructions: You are an editor. You cut what is vague or repeated, and reply with the new text only.
    InputTemplate: |-
      {{draft.text}}

      Rewrite the paragraph above in three short, plain sentences.
    OutputKey: text
Edges:
  - {From: draft, To: review}
