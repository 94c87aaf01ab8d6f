Name: Support
Description: A support agent that remembers its session. A refund of more than $50 waits for finance.
Agents:
  agent:
    Agent:
      SystemInstructions: You are a shop's support agent. Use your tools, then tell the customer the result in one sentence.
      Tools:
        - track_order
        - Name: refund
          RequiresApproval: {Type: FieldGreaterThan, Field: amount, Value: 50}
          Audience: finance
Settings:
  Conversation: {Mode: SharedWorkflowThread}
