<PAMDataset>
  <PAMRasterBand band="1">
    <Description>rain</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">0</MDI>
      <MDI key="STATISTICS_MAXIMUM">58.5625</MDI>
      <MDI key="STATISTICS_MEAN">1.9635162353516</MDI>
      <MDI key="STATISTICS_STDDEV">5.6061090319462</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">33.33</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
