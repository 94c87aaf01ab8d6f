Name: Router
Description: An agent reads a customer's review into typed fields, and conditions on them choose who replies.
Types:
  Review:
    type: object
    properties:
      product: {type: string, maxLength: 40}
      stars: {type: integer, minimum: 1, maximum: 5}
    required: [product, stars]
Agents:
  read:
    Agent:
      SystemInstructions: Extract the product, and the number of stars that the customer gave it.
    OutputMode: Structured
    StructuredOutputType: Review
  thank:
    Agent:
      SystemInstructions: You write a shop's thank-you notes.
    InputTemplate: "In two sentences, thank a customer for their kind review of our {{read.product}}."
  apologise:
    Agent:
      SystemInstructions: You write a shop's apologies.
    InputTemplate: "In two sentences, apologise to a customer for our {{read.product}}, and offer a replacement."
  enquire:
    Agent:
      SystemInstructions: You write a shop's requests for feedback.
    InputTemplate: "Write a two-sentence email to a customer that asks what we could improve about this product: {{read.product}}"
Edges:
  - {From: read, To: thank, When: {Type: FieldGreaterThanOrEqual, Field: stars, Value: 4}}
  - {From: read, To: apologise, When: {Type: FieldLessThanOrEqual, Field: stars, Value: 2}}
  - {From: read, To: enquire, When: {Type: Default}}
