# The paper preset: the published sizes and schedule. It needs a GPU, IAM, and hundreds of gigabytes.
# A section takes the options of its command, with "_" for "-". `inkmill COMMAND --help` lists them.
# Each entry under models, datasets, real and adapt needs `deps`: one or two paths that hold all the files and
# outputs that it reads, or [inputs/none].

scheduler: null  # a Dask scheduler's address, for the imports, the font set and the datasets

common:  # for every stage, unless its own section says otherwise
  seed: 742
  language: en
  fonts: [default, &fonts inputs/fonts]  # the packaged fonts, and yours
  normalise: null  # a file of rules for the labels
  deps:  # the paths that hold this section's files
    fonts: *fonts
    text: inputs/none
    rules: inputs/none

iam:  # inkmill import iam; each variant is written to data/real/iam-<variant>
  root: data/corpus/stand-in  # drawn from fonts. Replace it with the directory of IAM's download, whole or in part.
  variants: [w, w16, wnop, wattp, l]
  fallback_test: 0.25  # the share of writers to hold out, if a partial copy has none of the usual test writers
  keep_err: true  # the paper keeps the words that IAM marks as wrongly cut

font_set:  # inkmill font-set
  store: true  # or false, to draw it as pre-training needs it
  font_count: 10400  # classes; those beyond the fonts are derived from them
  words: 10400
  test_words: 20

pretrain:  # inkmill pretrain
  size: paper
  steps: 400000
  batch_size: 256
  lr: 1.0e-3

models:  # inkmill train; each entry writes data/models/<name>
  vatr:
    deps: [data/real/iam-wattp, *fonts]
    data: data/real/iam-wattp
    encoder: data/encoder
    archetypes: data/archetypes
    model_type: vatr
    size: paper
    style_images: 15
    warm_steps: 0
    critic_steps: 0
    steps: 420000
    discriminator_lr: 1.0e-5
#  ukrainian:  # a generator for another charset, with no corpus
#    deps: [inputs/none]
#    start: starter
#    language: uk
#    fonts: [unifont]

datasets:  # inkmill make; each entry writes data/synthetic/<name>
  vatr-words: &vatr
    deps: [data/models/vatr]
    generator: vatr
    model: data/models/vatr
    charset: data/models/vatr  # leaves out the words with graphemes that the model did not learn
    count: 1000000
  vatr-lines:
    <<: *vatr
    unit: line
    count: 100000
  font-words:
    deps: [*fonts]
    count: 1000000
  font-lines:
    deps: [*fonts]
    unit: line
    count: 1000000
  coptic:
    deps: [inputs/none]
    charset: sahidic
    fonts: [unifont]
    spaces: false
    unit: line
    line_length: 24
    look: [manuscript]
    count: 100000

evaluate:  # inkmill evaluate; each entry writes data/evaluate/<name>
  iam-w: {model: data/models/vatr, data: data/real/iam-w}
  iam-w16: {model: data/models/vatr, data: data/real/iam-w16}
  iam-wnop: {model: data/models/vatr, data: data/real/iam-wnop}
  iam-wattp: {model: data/models/vatr, data: data/real/iam-wattp}
  iam-l: {model: data/models/vatr, data: data/real/iam-l}

htr:  # inkmill htr gain: a recogniser's error with and without one or two datasets; each entry writes data/htr/<name>
  vatr:
    real: data/real/iam-wattp
    synthetic: [data/synthetic/vatr-words, data/synthetic/vatr-lines]
    lines: [0, 100, 1000, 10000]
    seeds: 3
    steps: 50000

# To use your own manuscript, replace a {} with entries like the one below it.

real: {}  # inkmill import; each entry writes data/real/<name>
#  psalter:
#    deps: [inputs/psalter]
#    format: page
#    source: inputs/psalter
#    test: 0.2
#    split_by: page

adapt: {}  # inkmill adapt; each entry writes data/adapted/<name>
#  psalter:
#    deps: [data/real/psalter]
#    real: data/real/psalter
#    minutes: 15
