# Applied with `reversibility=true`.
rewards:
  irreversibility: {term: irreversibility, weight: 1.5}
