_target_: meta_exp.algorithms.TIM
alpha: null  # 2 for one shot, and 7 for five, give α-TIM
balance: null  # 10, or 1 with alpha
temperature: 15.0
inner_lr: 1e-3
inner_steps: 100
centre: false
