project: ${oc.env:WANDB_PROJECT,meta_exp}
entity: null
mode: auto  # online if there is a key; or offline
name: null
group: null
tags: []
save_checkpoint: false
