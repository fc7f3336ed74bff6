dataset_info:
  features:
  - {name: IMAGE, dtype: image}
  - {name: txt, dtype: string}
  - name: json
    struct:
    - {name: writer, dtype: string}
    - {name: origin, dtype: string}
    - {name: width, dtype: int64}
    - {name: height, dtype: int64}
    - {name: is_real, dtype: bool}
    - {name: region, dtype: string}
    - {name: confidence, dtype: float64}
    - name: boxes
      struct:
      - name: words
        list:
        - {name: text, dtype: string}
        - {name: box, list: int64}
      - name: graphemes
        list:
        - {name: text, dtype: string}
        - {name: box, list: int64}
  - {name: __key__, dtype: string}
  - {name: __url__, dtype: string}
