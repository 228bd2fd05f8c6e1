# A quadruped learns to walk and to get up from this line alone. Its motors get PD control.
model: quadruped.xml
