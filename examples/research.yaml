Name: Research
Description: Splits a topic into questions, answers them at once, writes a report for a critic, and asks an editor.
Types:
  Plan:
    type: object
    properties:
      questions: {type: array, items: {type: string, maxLength: 120}, minItems: 2, maxItems: 3}
    required: [questions]
  Critique:
    type: object
    properties:
      advice: {type: string, maxLength: 200, description: 'One sentence that starts with "Add"'}
      score: {type: integer, minimum: 1, maximum: 5}
    required: [advice, score]
Agents:
  plan:
    Agent:
      SystemInstructions: You plan research.
    InputTemplate: "List three short questions about this topic: {{input}}"
    OutputMode: Structured
    StructuredOutputType: Plan
  investigate:
    Agent:
      SystemInstructions: You are a researcher. Answer in two sentences.
    ForEach: plan.questions
    InputTemplate: "The topic is: {{input}}. In two sentences: {{item}}"
    MaxConcurrent: 3
    OutputKey: notes
  write:
    Agent:
      SystemInstructions: You write short reports from notes.
    # On the first pass the critic has not spoken, so its advice is left empty.
    InputTemplate: |-
      Notes: {{investigate.notes}}

      From these notes, write one paragraph on this topic: {{input}}
      {{critic.advice}}
    OutputKey: report
  critic:
    Agent:
      SystemInstructions: You are a critic. Give one sentence of advice on the report, and a score from 1 to 5.
    InputTemplate: |-
      {{write.report}}

      What should the author add to the report above?
    OutputMode: Structured
    StructuredOutputType: Critique
  polish:
    Agent:
      SystemInstructions: You are a copy editor. Reply with the new text only.
    InputTemplate: |-
      {{write.report}}

      Rewrite the report above in three plain sentences.
    OutputKey: report
    Approval:
      Message: "Publish this report on {{input}}?"
      Audience: editors
      MaxRevisions: 2
  publish:
    Function: publish
Edges:
  - {From: plan, To: investigate}
  - {From: investigate, To: write}
  - {From: write, To: critic}
  - {From: critic, To: write, When: {Type: FieldLessThan, Field: score, Value: 4}}
  - {From: critic, To: polish, When: {Type: Default}}
  - {From: critic, To: polish, When: {Type: LoopExhausted}}
  - {From: polish, To: publish}
Settings:
  MaxIterations: 2
