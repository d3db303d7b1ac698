# The settings under which these recipes are run. They all use the namespace lab.
nodeSelector: {pool: batch}
timeLimit: {default: 4h, max: 48h}
shares:
  lab: {default: true}
  pipelines: {namespaces: [lab]}
  notebooks: {namespaces: [lab]}
admission:
  trustedUsers:
    - system:serviceaccount:lab:hub
    - system:serviceaccount:lab:airflow  # whoever may change a DAG can then name any user
