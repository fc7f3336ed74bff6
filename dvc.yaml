# The settings are in params.yaml. Outputs persist, so that DVC deletes nothing and a killed stage resumes.
vars:
  # .inkmill/bin links to the environment's commands, so the stages run without activating it.
  - inkmill: PATH="$DVC_ROOT/.inkmill/bin:$PATH" inkmill

stages:
  # Every stage depends on data/checks/settings.txt, which changes only when inkmill does.
  check:
    cmd: ${inkmill} check
    params: [params.yaml: null]
    deps:
      - remote://inkmill/version.txt
      - ${common.deps.fonts}
      - ${common.deps.text}
      - ${common.deps.rules}
    outs:
      - data/checks/settings.txt: &persist {persist: true}
      - data/real/README.txt: *persist

  corpus:
    cmd: ${inkmill} stand-in data/corpus/stand-in --config params.yaml:common
    params: [common]
    deps:
      - data/checks/settings.txt
      - ${common.deps.fonts}
    outs:
      - data/corpus/stand-in: *persist

  iam:
    foreach: ${iam.variants}
    do:
      cmd: ${inkmill} import data/real/iam-${item} --variant ${item} --config params.yaml:iam --replace
      params: [common.normalise, iam]
      deps:
        - data/checks/settings.txt
        - ${common.deps.rules}
        - ${iam.root}/
      outs:
        - data/real/iam-${item}: *persist

  # DVC cannot expand a list of dependencies, so an entry's `deps` has one or two: the first and the last.
  import:
    foreach: ${real}
    do:
      cmd:
        - ${inkmill} import data/real/${key} --config params.yaml:real.${key} --replace
        - ${inkmill} report data/real/${key} --output data/reports/${key}.html
      params: [common.normalise, "real.${key}"]
      deps:
        - data/checks/settings.txt
        - ${common.deps.rules}
        - ${item.deps[0]}
        - ${item.deps[-1]}
      outs:
        - data/real/${key}: *persist
        - data/reports/${key}.html: *persist

  check_corpora:
    cmd: ${inkmill} check --corpora
    params: [params.yaml: null]
    deps:
      - data/real
    outs:
      - data/checks/corpora.txt: *persist

  fonts:
    cmd: >-
      ${inkmill} fonts --config params.yaml:common
      --sheet data/fonts/specimens.png --metrics data/fonts/coverage.json
    params: [common]
    deps:
      - data/checks/settings.txt
      - ${common.deps.fonts}
      - ${common.deps.text}
    outs:
      - data/fonts/coverage.json
      - data/fonts/specimens.png: *persist

  archetypes:
    cmd: ${inkmill} archetypes data/archetypes --edits inputs/archetypes --config params.yaml:common
    params: [common]
    deps:
      - data/checks/settings.txt
      - inputs/archetypes
      - ${common.deps.text}
    outs:
      - data/archetypes: *persist

  font_set:
    cmd: ${inkmill} font-set data/font_set --config params.yaml:font_set --replace
    params: [common, font_set]
    deps:
      - data/checks
      - data/fonts
      - ${common.deps.fonts}
      - ${common.deps.text}
    outs:
      - data/font_set: *persist

  pretrain:
    cmd: >-
      ${inkmill} pretrain data/encoder --data data/font_set --config params.yaml:pretrain
      --metrics data/metrics/pretrain.json --restart
    params: [common.seed, pretrain]
    deps:
      - data/checks/settings.txt
      - data/font_set
    outs:
      - data/encoder: *persist
    metrics:
      - data/metrics/pretrain.json: {cache: false}

  train:
    foreach: ${models}
    do:
      cmd: >-
        ${inkmill} train data/models/${key} --config params.yaml:models.${key}
        --metrics data/metrics/train-${key}.csv --restart
      params: [common, "models.${key}"]
      deps:
        - data/checks
        - data/archetypes
        - data/encoder
        - ${common.deps.text}
        - ${item.deps[0]}
        - ${item.deps[-1]}
      outs:
        - data/models/${key}: *persist
      plots:
        - data/metrics/train-${key}.csv: {cache: false, x: step}

  generate:
    foreach: ${datasets}
    do:
      cmd:
        - ${inkmill} make data/synthetic/${key} --config params.yaml:datasets.${key} --replace
        - ${inkmill} report data/synthetic/${key} --output data/reports/${key}.html
      params: [common, "datasets.${key}"]
      deps:
        - data/checks/settings.txt
        - ${common.deps.text}
        - ${common.deps.rules}
        - ${item.deps[0]}
        - ${item.deps[-1]}
      outs:
        - data/synthetic/${key}: *persist
        - data/reports/${key}.html: *persist

  evaluate:
    foreach: ${evaluate}
    do:
      cmd: >-
        ${inkmill} evaluate data/evaluate/${key} --config params.yaml:evaluate.${key}
        --metrics data/metrics/evaluate-${key}.json
      params: [common, "evaluate.${key}"]
      deps:
        - data/checks
        - data/encoder
        - ${common.deps.text}
        - ${item.data}
        - ${item.model}
      outs:
        - data/evaluate/${key}: *persist
      metrics:
        - data/metrics/evaluate-${key}.json: {cache: false}

  htr:
    foreach: ${htr}
    do:
      cmd: ${inkmill} htr gain data/htr/${key} --config params.yaml:htr.${key} --metrics data/metrics/htr-${key}.json
      params: [common.seed, "htr.${key}"]
      deps:
        - data/checks
        - ${item.real}
        - ${item.synthetic[0]}
        - ${item.synthetic[-1]}
      outs:
        - data/htr/${key}: *persist
      metrics:
        - data/metrics/htr-${key}.json: {cache: false}

  adapt:
    foreach: ${adapt}
    do:
      cmd: >-
        ${inkmill} adapt data/adapted/${key} --config params.yaml:adapt.${key}
        --metrics data/metrics/adapt-${key}.json --restart
      params: [common.seed, common.normalise, "adapt.${key}"]
      deps:
        - data/checks/settings.txt
        - ${common.deps.rules}
        - ${item.deps[0]}
        - ${item.deps[-1]}
      outs:
        - data/adapted/${key}: *persist
      metrics:
        - data/metrics/adapt-${key}.json: {cache: false}
