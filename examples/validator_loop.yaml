Name: ValidatorLoop
Description: An agent writes a slogan until a function accepts its length. After three tries, a person writes it.
Agents:
  # With no InputKey or InputTemplate, an agent in a loop continues its conversation with what comes back.
  write:
    Agent:
      SystemInstructions: Write one short advertising slogan for the product. Reply with the slogan only.
    OutputKey: slogan
  check:
    Function: check_slogan
  person:
    Ask:
      Prompt: "The agent got no further than {{write.slogan}} Please write a shorter slogan."
    OutputKey: slogan
Edges:
  - {From: write, To: check}
  - {From: check, To: END, When: {Type: FieldNotExists, Field: problem}}
  - {From: check, To: write, When: {Type: FieldExists, Field: problem}}
  - {From: check, To: person, When: {Type: LoopExhausted}}
Output: slogan
Settings:
  MaxIterations: 3
