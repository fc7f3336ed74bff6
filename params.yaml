# The quick preset: the whole chain at a small size, for ten minutes on two cores.
# A section takes the options of its command, with "_" for "-". `inkmill COMMAND --help` lists them.
# Each entry under models, datasets, real and adapt needs `deps`: one or two paths that hold all the files and
# outputs that it reads, or [inputs/none].

scheduler: null  # a Dask scheduler's address, for the imports, the font set and the datasets

common:  # for every stage, unless its own section says otherwise
  seed: 0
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

font_set:  # inkmill font-set
  font_count: 44  # classes; those beyond the fonts are derived from them
  words: 150
  test_words: 20

pretrain:  # inkmill pretrain
  steps: 150

models:  # inkmill train; each entry writes data/models/<name>
  vatr:
    deps: [data/real/iam-wattp, *fonts]
    data: data/real/iam-wattp
    encoder: data/encoder
    archetypes: data/archetypes
    model_type: vatr
    warm_steps: 850
    critic_steps: 250
    steps: 40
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
    count: 1200
  vatr-lines:
    <<: *vatr
    unit: line
    line_length: 24
    count: 200
    shard_size: 50  # so that both cores share the work
  font-words:
    deps: [*fonts]
  font-lines:
    deps: [*fonts]
    unit: line
  coptic:
    deps: [inputs/none]
    charset: sahidic
    fonts: [unifont]
    spaces: false
    unit: line
    line_length: 24
    look: [manuscript]
    count: 5000

evaluate:  # inkmill evaluate; each entry writes data/evaluate/<name>
  iam-wattp:
    model: data/models/vatr
    data: data/real/iam-wattp
    fid: data/encoder  # this run's font encoder stands in for the paper's backbones, so nothing is downloaded
    hwd: data/encoder
    reader: starter
    words: 6
    count: 100
    test_count: 200

htr:  # inkmill htr gain: a recogniser's error with and without one or two datasets; each entry writes data/htr/<name>
  vatr:
    real: data/real/iam-wattp
    synthetic: [data/synthetic/vatr-words, data/synthetic/vatr-lines]
    lines: [100]
    seeds: 1
    steps: 400
    batch_size: 8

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
