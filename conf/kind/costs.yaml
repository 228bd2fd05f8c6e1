# Applied if a task file has any `costs`.
common_rewards: [costs]
rewards:
  costs: {term: costs}
