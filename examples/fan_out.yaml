Name: FanOut
Description: Two agents weigh a proposal at the same time, and a third gives a verdict on both views.
Agents:
  benefit:
    Agent:
      SystemInstructions: You argue for proposals, briefly.
    InputTemplate: "In two sentences, what is the main benefit of this proposal? {{input}}"
  risk:
    Agent:
      SystemInstructions: You argue against proposals, briefly.
    InputTemplate: "In two sentences, what is the main risk of this proposal? {{input}}"
  verdict:
    Agent:
      SystemInstructions: You weigh both sides and advise, briefly.
    InputTemplate: |-
      Proposal: {{input}}
      Benefit: {{benefit.answer}}
      Risk: {{risk.answer}}

      In two sentences, should we go ahead, and why?
Edges:
  # A node waits for every edge into it, so a join needs nothing more.
  - {From: benefit, To: verdict}
  - {From: risk, To: verdict}
